import logging
import os
import subprocess
import sys

import pytest
import tensorflow as tf

import lingo
import toys
from lingo import cache, startup
from lingo.runtime.step import kept_traces


@pytest.fixture
def corpus(tmp_path):
  return toys.WriteCorpus(tmp_path / 'corpus/train.txt')


@pytest.fixture
def prepared(tmp_path, corpus, monkeypatch):
  """Gives the model that a command would train."""
  (tmp_path / 'kept').mkdir()
  monkeypatch.setattr(cache, 'CompiledSteps', lambda: tmp_path / 'kept')
  monkeypatch.setattr(startup, 'IsOnlyACommand', lambda: True)

  def Prepared(experiment=toys.Lm, **overrides):
    session = lingo.Session(
      experiment, tmp_path / 'run', datadir=corpus, overrides=overrides
    )
    with session._Prepared():
      return session._run.Load(None, training=False).model

  return Prepared


def _Sum(model, inside=lambda x: x):
  """Returns a sum of one weight, and whether that was traced."""
  traces, weight = [], next(iter(model.variables.weights.values()))

  def Trace():
    traces.append(tf.function(lambda: {'sum': inside(tf.reduce_sum(weight))}))
    return traces[0].get_concrete_function(), ['a note']

  function, notes = kept_traces.Get(model, 'sum', Trace)
  assert notes == ['a note'] and function()['sum'] == tf.reduce_sum(weight)
  return bool(traces)


def test_a_trace_serves_only_the_same_run(prepared, corpus, tmp_path, monkeypatch):
  assert _Sum(prepared())
  longer = prepared(**{'task.train.max_steps': 99})
  for variable in longer.variables.weights.values():
    variable.assign_add(tf.ones_like(variable))
  assert not _Sum(longer)
  (file,) = (tmp_path / 'kept').iterdir()
  file.write_bytes(file.read_bytes().replace(b'a note', b'a nose'))
  assert _Sum(longer) and not _Sum(longer)
  assert _Sum(prepared(DROPOUT=0.1))
  toys.WriteCorpus(corpus / 'train.txt', seed=1)
  assert _Sum(model := prepared())
  monkeypatch.setattr(kept_traces, '_Source', lambda: 'other code')
  assert _Sum(model)


def test_a_trace_that_needs_its_process_is_not_kept(prepared, tmp_path):
  model, zero = prepared(), tf.Variable(0.0)

  def Noticing(x):
    logging.getLogger('lingo.layers').warning('Take care.')
    return x

  assert _Sum(model, Noticing)
  assert _Sum(model, lambda x: x + zero)
  assert _Sum(model, lambda x: tf.numpy_function(lambda x: x, [x], x.dtype))
  assert _Sum(prepared(toys.Line))
  assert not list((tmp_path / 'kept').iterdir())


def test_a_program_keeps_none():
  assert not startup.IsOnlyACommand()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != 'linux', reason='it is off elsewhere')
def test_a_second_run_traces_and_compiles_nothing_and_has_the_same_bits(
  tmp_path, corpus
):
  def Train(name, steps, **env):
    command = [sys.executable, '-m', 'lingo', 'train', '--model=toys.Lm', '--lanes=2']
    command += ['--set=NUM_LAYERS=2', '--set=DROPOUT=0.1', f'--max_steps={steps}']
    command += ['--set=task.train.plan.xla=True']
    command += [f'--logdir={tmp_path / name}', f'--datadir={corpus}']
    env = os.environ | {'LINGO_CACHE': str(tmp_path / 'cache')} | env
    folder = os.path.dirname(toys.__file__)
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, check=True)
    return toys.Saved(tmp_path / name), done.stdout.splitlines()[-1]

  def Entries():
    return {f: f.stat().st_mtime_ns for f in tmp_path.glob('cache/compiled/*/*')}

  Train('run', 2)
  entries = Entries()
  assert sum(file.suffix == '.trace' for file in entries) >= 2
  resumed, scores = Train('run', 4)
  assert Entries() == entries
  plain, plain_scores = Train('plain', 4, LINGO_COMPILE_CACHE='0')
  toys.AssertSameBits(resumed, plain)
  assert scores == plain_scores
