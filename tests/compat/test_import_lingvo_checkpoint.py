import json

import numpy as np
import pytest

import lingo
from lingo import core
from lingo.core import arrays
from lingo.tools import import_lingvo_checkpoint


@pytest.fixture
def run_tool(ported, tmp_path, capsys):
  def Run(checkpoint, *flags):
    argv = [
      str(checkpoint),
      f'--model={ported}',
      f'--logdir={tmp_path / "run"}',
      *flags,
    ]
    return import_lingvo_checkpoint.Main(argv), capsys.readouterr().err

  return Run


@pytest.fixture
def saved(lingvo_run):
  return arrays.ReadBundle(lingvo_run / 'ckpt-00000010')


def _Task(tmp_path):
  return lingo.Session(logdir=tmp_path / 'run').task


def test_imported_weights_give_lingvos_logits(run_tool, lingvo_run, tmp_path):
  assert run_tool(lingvo_run)[0] == 0
  task = _Task(tmp_path)
  with core.SetEval(True):
    logits = task.ComputePredictions(task.theta, task.GetInputBatch()).logits
  expected = json.loads((lingvo_run / 'logits.json').read_text())
  np.testing.assert_allclose(logits, expected, atol=1e-5)

  session = lingo.Session(
    logdir=tmp_path / 'run', overrides={'task.train.plan.xla': False}
  )
  session.Train(1)
  assert session.History()[0]['loss'] < 0.9 * np.log(
    3
  )  # It goes on from those weights.
  status, message = run_tool(lingvo_run)
  assert status == 2 and 'already has checkpoints' in message


def test_names_that_differ_are_listed_until_renamed(run_tool, saved, tmp_path):
  renamed = {
    k.replace('my_gate', 'door').replace('tones/', 'old/'): x for k, x in saved.items()
  }
  arrays.WriteBundle(tmp_path / 'old', renamed)
  status, message = run_tool(tmp_path / 'old')
  assert status == 2 and not (tmp_path / 'run').exists()
  assert 'tones/my_gate/w/var is missing' in message
  assert 'Not in the model: old/door/w/var' in message
  assert 'changes no name' in run_tool(tmp_path / 'old', '--rename', 'dor', 'x')[1]
  assert run_tool(tmp_path / 'old.index', '--rename', 'door', 'my_gate')[0] == 0
  np.testing.assert_array_equal(
    _Task(tmp_path).vars.gate.w, saved['tones/my_gate/w/var']
  )


def test_a_wrong_shape_needs_allow_partial(run_tool, saved, tmp_path):
  arrays.WriteBundle(tmp_path / 'old', saved | {'tones/my_gate/w/var': np.ones([2, 2])})
  assert 'is [2, 2] there and [6, 6] here' in run_tool(tmp_path / 'old')[1]
  status, message = run_tool(tmp_path / 'old', '--allow_partial')
  assert status == 0 and 'Starting afresh' in message


def test_ema_takes_the_averages(run_tool, saved, lingvo_run, tmp_path):
  assert 'no averaged weights' in run_tool(lingvo_run, '--ema')[1]
  average = {
    'tones/my_gate/w/var/ExponentialMovingAverage': np.ones([6, 6], np.float32)
  }
  arrays.WriteBundle(tmp_path / 'old', saved | average)
  assert run_tool(tmp_path / 'old', '--ema')[0] == 0
  np.testing.assert_array_equal(_Task(tmp_path).vars.gate.w, 1)


def test_other_files_are_refused(run_tool, tmp_path):
  arrays.WriteBundle(tmp_path / 'other', {'x': np.ones(2)})
  assert 'has no variable named like' in run_tool(tmp_path / 'other')[1]
  assert 'holds no ckpt' in run_tool(tmp_path)[1]
  assert 'no checkpoint at' in run_tool(tmp_path / 'absent')[1]
