"""`lingo compile`, and what the partitioned step sends between devices."""

import json
import math
import subprocess
import sys

import pytest

import parallel_toys
import toys
from lingo import core
from lingo.cli import compile as command
from lingo.cli import flags, main
from lingo.model import stages
from lingo.runtime import run
from lingo.runtime.analysis import compilation, probe
from lingo.runtime.parallel.workers import cluster
from lingo.runtime.train import trainer

# Sizes of which no two are equal, so that a shape tells an activation from a weight.
_LM = '--set=BATCH_SIZE=20 --set=SEQ_LEN=7 --set=DROPOUT=0.1 --set=task.train.optimizer=AdamW'


def Compiled(text):
  command.AddArguments(parser := main.Parser())
  stage = stages.ResolveStages(flags.OpenConfig(parser.Parse(text.split()))[0])[-1]
  return probe.WithAssets(None, lambda: compilation.Compilation(stage))


def Moved(compiled, kind):
  """The number of elements in each tensor that goes through this kind of collective."""
  found = (x for x in compiled.Collectives() if x.kind == kind)
  return [math.prod(shape) for x in found for shape in x.shapes * x.times]


def test_the_report_is_that_of_a_real_run(tmp_path, cli, monkeypatch):
  plan = '--model=toys.Line', '--mesh=data:2,fsdp:2', '--microbatches=2'
  with monkeypatch.context() as patch:
    patch.setattr(core.initializers.tf.random, 'stateless_uniform', None)  # No weight.
    report = json.loads(cli('compile', *plan, '--json')[1])
  assert cli('train', *plan, f'--logdir={tmp_path}', '--max_steps=0')[0] == 0
  opened = run.Run(tmp_path)
  opened.config.task.train.max_steps = 1
  live = trainer.Trainer(opened, cluster.Team())
  live.Train([])
  leaves = live.position.model.variables.Leaves().values()
  held = sum(x.array.addressable_data(0).nbytes for x in leaves)
  real = live.loop.step.function.last.compiled.memory_analysis()
  assert report['state_bytes_per_device'] == held
  assert report['temporary_bytes_per_device'] == real.temp_size_in_bytes
  # 8 rows, forward and backward, through 4 x 6 and 6 x 1.
  assert 2 * 8 * (2 * 24 + 3 * 6) <= report['flops'] <= 2 * 8 * 3 * 30


@pytest.mark.slow
def test_fsdp_moves_weights_and_gradients_but_no_activation():
  loops = '--recompute=TransformerLayer --loop=TransformerLayer --microbatches=5'
  compiled = Compiled(f'--model=parallel_toys.Lm {_LM} --mesh=fsdp:4 {loops}')
  size, table, norm = compiled.Report()['parameters'], 48 * 16, 2 * 16
  layers = size - table - norm
  # Layers are gathered again to be recomputed, and the table serves twice.
  gathered = sum(Moved(compiled, 'all-gather')) / 5
  assert (
    0.95 * (2 * layers + 2 * table + norm) < gathered <= 2 * layers + 2 * table + norm
  )
  assert sum(n for n in Moved(compiled, 'all-reduce') if n > 1) / 5 == size + table
  assert not Moved(compiled, 'all-to-all')
  assert set(Moved(compiled, 'collective-permute')) <= {1}


@pytest.mark.slow
def test_tensor_and_expert_sharding_move_no_weight():
  compiled = Compiled(f'--model=parallel_toys.Moe {_LM} --mesh=expert:2,model:2')
  assert not Moved(compiled, 'all-gather') and not Moved(compiled, 'collective-permute')
  # There and back, forward and backward: 10 rows, 4 experts, 5 slots, a width of 16.
  assert sum(Moved(compiled, 'all-to-all')) == 4 * (10 * 4 * 5 * 16)


@pytest.mark.slow
def test_a_written_step_replays_with_jax_alone(tmp_path, cli):
  out = tmp_path / 'step'
  plan = (
    f'--model={parallel_toys.__name__}.Moe',
    '--mesh=fsdp:2,model:2',
    f'--out={out}',
  )
  status, text, _ = cli('compile', *plan, '--set=DROPOUT=0.1')
  assert status == 0 and 'all-gather' in text and 'replay.py' in text
  assert cli('compile', *plan)[0] == 2  # It overwrites nothing.
  assert (
    str(toys.__file__).partition('/tests/')[0] not in (out / 'step.mlir').read_text()
  )
  for name in 'tensorflow', 'lingo':
    (out / f'{name}.py').write_text('raise ImportError')

  def Replay():
    done = subprocess.run(
      [sys.executable, out / 'replay.py'], capture_output=True, timeout=120
    )
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)

  status, report = Replay()
  assert (status, report['mesh']) == (0, {'fsdp': 2, 'model': 2})
  assert len(set(report['losses'])) == 4 and report['largest_relative_gap'] < 1e-5
  about = json.loads((out / 'step.json').read_text())
  about['losses'][-1] *= 1.001
  about['mesh'] = dict.fromkeys(
    about['mesh'], 1
  )  # As on a machine with one accelerator.
  (out / 'step.json').write_text(json.dumps(about))
  status, alone = Replay()
  assert status == 1 and alone['losses'] == pytest.approx(report['losses'], rel=1e-5)
