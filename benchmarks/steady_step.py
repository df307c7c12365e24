"""Times the steady step of every rewrite on every task's recipe, on a random batch.

Exits 1 if a rewrite is refused, or a step compiles or traces again. The pretrained recipes
download their models.
"""

import argparse
import os
import statistics
import sys

import measuring

from lingo import startup

os.environ['LINGO_COMPILE_CACHE'] = '0'
startup.TuneProcess()

from lingo import errors  # noqa: E402
from lingo.config import overrides  # noqa: E402
from lingo.core import compilations  # noqa: E402
from lingo.model import experiment, stages  # noqa: E402
from lingo.runtime.analysis import probe  # noqa: E402
from lingo.runtime.parallel import train_step  # noqa: E402
from lingo.runtime.state import live_model  # noqa: E402

# For each recipe, the class of its blocks, and the first of a sequence if it has one.
_TRANSFORMER = 'TransformerLayer', '**.x_layers[0]'
_RECIPES = {
  'lm.text.Tiny': _TRANSFORMER,
  'lm.text.Moe': _TRANSFORMER,
  'mt.text.Tiny': _TRANSFORMER,
  'asr.audio.Conformer': ('ConformerLayer', 'encoder[0]'),
  'image.mnist.LeNet5': ('Conv2DLayer', None),
  'image.fashion_mnist.ConvNet': ('Conv2DLayer', None),
  'lm.gpt2.FineTune': _TRANSFORMER,
  'bert.text.MaskedLm': _TRANSFORMER,
  'bert.text.Classifier': _TRANSFORMER,
}
_WITHOUT_DATA = {'bert.text.Classifier': ['CLASS_NAMES=("a","b")']}


def Cases(block, first):
  """Returns the flags of each rewrite, or None where the recipe has no place for it."""
  sliced = 'softmax=SlicedSoftmax' if first else '**.fc[0]=SlicedProjectionLayer'
  return {
    'plain': [],
    'outline': [f'--outline={block}'],
    'recompute': [f'--recompute={block}'],
    'outline+recompute': [f'--outline={block}', f'--recompute={block}'],
    'loop': first and [f'--loop={block}'],
    'checkpoints': first and [f'--recompute_checkpoints={first}'],
    'expand': [f'--expand={block if first else "FeedForwardNet"}'],
    'replace': [f'--replace {sliced},serialization_factor=2'],
    'bf16': ['--precision=bf16-o1'],
    'fp16': ['--precision=fp16-o1'],
  }


def Measure(recipe, settings, count):
  """Returns the seconds of the first step and of a later one, and whether it settled."""
  p = experiment.ResolveExperiment(recipe, overrides.Collect(settings))
  stage = stages.ResolveStages(p)[-1]
  step = train_step.TrainStep(probe.Loaded(live_model.LiveModel(stage)))
  batch, times, totals = probe.SampleBatch(stage, False), [], []
  for now in range(count + 1):
    times.append(measuring.Timed(step, now, batch)[0])
    totals.append(compilations.Count())
  return times[0], statistics.median(times[1:]), totals[0] == totals[-1]


def Main():
  parser = argparse.ArgumentParser(description=__doc__)
  known = list(Cases(*_TRANSFORMER))
  parser.add_argument('--recipes', nargs='+', choices=_RECIPES, default=list(_RECIPES))
  parser.add_argument('--cases', nargs='+', choices=known, default=known)
  parser.add_argument('--steps', type=int, default=7, help='timed steps of each case')
  parser.add_argument('--set', action='append', default=[], metavar='PATH=VALUE')
  args = parser.parse_args()
  failed = False
  print(f'{"":47} first step  later steps  against plain')
  for recipe in args.recipes:
    plain = None
    for name, flags in Cases(*_RECIPES[recipe]).items():
      if flags is None or name not in args.cases:
        continue
      settings = [*_WITHOUT_DATA.get(recipe, []), *args.set, *flags]
      try:
        first, later, settled = Measure(recipe, settings, args.steps)
      except errors.UserError as e:
        print(f'{recipe:28} {name:18} Refused: {e}', flush=True)
        failed = True
        continue
      plain = later if name == 'plain' else plain
      failed |= not settled
      print(
        f'{recipe:28} {name:18} {first:8.1f} s {1000 * later:9.0f} ms',
        f'{later / plain:13.2f}x' if plain else '',
        '' if settled else 'KEEPS COMPILING',
        flush=True,
      )
  return int(failed)


if __name__ == '__main__':
  sys.exit(Main())
