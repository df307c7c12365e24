"""Measures recomputation and outlining on a 24-layer Transformer, and the sliced layers."""

import argparse
import os
import statistics

import measuring

from lingo import startup

os.environ['LINGO_COMPILE_CACHE'] = '0'
startup.TuneProcess()

from lingo import layers, optim  # noqa: E402
from lingo.config import overrides  # noqa: E402
from lingo.model import experiment, stages  # noqa: E402
from lingo.runtime.analysis import probe  # noqa: E402
from lingo.runtime.parallel import train_step  # noqa: E402
from lingo.runtime.state import live_model  # noqa: E402

_SIZES = {'MODEL_DIM': 128, 'SEQ_LEN': 128, 'BATCH_SIZE': 8, 'DROPOUT': 0.1}
_CASES = {
  'plain': {},
  'recompute': {'--recompute': 'TransformerLayer'},
  'loop': {'--loop': 'TransformerLayer'},
  'loop+recompute': {'--loop': 'TransformerLayer', '--recompute': 'TransformerLayer'},
  'checkpoints': {'--recompute_checkpoints': 'stack.x_layers[*2],stack.x_layers[*7]'},
  'outline': {'--outline': 'TransformerLayer'},
}


def Build(changes):
  """Returns a loaded model and a batch."""
  changes = _SIZES | {'task.train.optimizer': optim.Adam.Params()} | changes
  p = experiment.ResolveExperiment('lm.text.Tiny', overrides.Collect(changes))
  (stage,) = stages.ResolveStages(p)
  return probe.Loaded(live_model.LiveModel(stage)), probe.SampleBatch(stage, False)


def Main():
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument('--layers', type=int, default=24)
  parser.add_argument('--steps', type=int, default=9, help='timed steps of each case')
  parser.add_argument('--cases', nargs='+', choices=_CASES, default=list(_CASES)[:3])
  parser.add_argument('--sliced', action='store_true', help='measure only those layers')
  args = parser.parse_args()
  if args.sliced:
    return Sliced()
  model, batch = Build({'NUM_LAYERS': 1})
  train_step.TrainStep(model)(0, batch)  # No case pays for starting the compiler.
  steps, first, memory = {}, {}, {}
  for name in args.cases:
    model, batch = Build({'NUM_LAYERS': args.layers} | _CASES[name])
    steps[name] = train_step.TrainStep(model)
    first[name] = measuring.Timed(steps[name], 0, batch)
    memory[name] = probe.Pass(model, batch, xla=True).Memory().temporary
  times = {name: [] for name in steps}
  for now in range(1, args.steps + 1):  # In turn, so that noise falls on all alike.
    for name, step in steps.items():
      times[name].append(measuring.Timed(step, now, batch))
  later = {
    k: [statistics.median(x) for x in zip(*v, strict=True)] for k, v in times.items()
  }
  print(f'{"":15} activations   first step (CPU)    later steps (CPU)')
  for name in steps:
    print(
      f'{name:15} {memory[name] / 2**20:7.1f} MiB {first[name][0]:7.1f} s '
      f'({first[name][1]:5.1f} s) {1000 * later[name][0]:7.0f} ms '
      f'({1000 * later[name][1]:5.0f} ms)'
    )
  if {'plain', 'recompute'} <= steps.keys():
    saving = memory['plain'] / memory['recompute']
    cost = later['recompute'][0] / later['plain'][0] - 1
    print(f'Recomputation: {saving:.1f}x less memory, {cost:.0%} more time.')
  if {'plain', 'loop'} <= steps.keys():
    speedup = first['plain'][0] / first['loop'][0]
    print(f'The loop: the first step {speedup:.1f}x sooner.')


def Sliced():
  """Prints the memory of a wide two-layer model, with each sliced layer in 8 slices."""
  sizes = {'NUM_LAYERS': 2, 'VOCAB_SIZE': 32768, 'task.stack.hidden_dim': 8192}
  activation = 'task.stack.transformer_layer_params_tpl.tr_fflayer_tpl.activation'
  classes = {
    'softmax': layers.SlicedSoftmax,
    '**.fc[0]': layers.SlicedProjectionLayer,
    'emb': layers.SlicedEmbeddingLayer,
  }
  changes = sizes | {activation: 'GELU'}
  for select, cls in [(None, None), *classes.items()]:
    if cls:
      changes[f'--replace {select}'] = f'{cls.__name__},serialization_factor=8'
    memory = probe.Pass(*Build(changes), xla=True).Memory().temporary
    print(f'{f"and {cls.__name__}" if cls else "plain":26} {memory / 2**20:7.1f} MiB')


if __name__ == '__main__':
  Main()
