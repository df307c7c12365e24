"""Stored runs and exports of every format version keep working. Never regenerate them."""

import json
import pathlib
import shutil

import pytest

import lingo

_FIXTURES = pathlib.Path(__file__).parents[1] / 'fixtures'
# What the session that wrote them went on to compute, without a break.
_EXPECTED = json.loads((_FIXTURES / 'expected-v1.json').read_text())


def test_a_version_1_run_resumes(tmp_path):
  run = shutil.copytree(_FIXTURES / 'run-v1', tmp_path / 'run')
  session = lingo.Session(logdir=run, datadir=run / 'corpus')
  assert session.Evaluate()['loss'] == pytest.approx(_EXPECTED['dev_loss'], rel=1e-5)
  session.Train(9)
  assert [r['loss'] for r in session.History()] == pytest.approx(
    _EXPECTED['losses'], rel=1e-4
  )


def test_a_version_1_export_loads():
  predictor = lingo.Predictor(_FIXTURES / 'export-v1')
  assert predictor.Run('logits', ids=[[2, 9]])[0, 1, :4] == pytest.approx(
    _EXPECTED['logits'], abs=1e-5
  )
  assert (
    predictor.Predict('the cat', temperature=0, max_length=6)
    == _EXPECTED['continuation']
  )
