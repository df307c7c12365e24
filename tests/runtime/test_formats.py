"""Stored runs and exports of every format version keep working. Never regenerate them."""

import json
import pathlib
import shutil
import tarfile

import pytest

import lingo
from lingo.params.lm import text

_FIXTURES = pathlib.Path(__file__).parents[1] / 'fixtures'
_PROMISES = _FIXTURES.with_name('promises')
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


@pytest.mark.parametrize(
  'archive', sorted(_PROMISES.glob('*.tar.xz')), ids=lambda path: path.name
)
def test_a_release_s_run_and_export_evaluate_predict_and_resume(archive, tmp_path):
  with tarfile.open(archive) as stored:
    stored.extractall(tmp_path, filter='data')
  expected, data = (
    json.loads((tmp_path / 'expected.json').read_text()),
    tmp_path / 'data',
  )
  lines = [line.format(data=data) for line in expected['lines']]
  # float16 rounds differently on each processor.
  tolerance = 1e-2 if 'image' in archive.name else 1e-4
  for folder in 'export', 'run':
    found = lingo.Predictor(tmp_path / folder).Predict(lines, **expected['options'])
    assert found == expected['predictions']
  session = lingo.Session(logdir=tmp_path / 'run', datadir=data)
  scores = session.Evaluate()
  assert {k: scores[k] for k in expected['dev']} == pytest.approx(
    expected['dev'], tolerance
  )
  session.Train(6)
  losses = [record['loss'] for record in session.History()]
  assert losses == pytest.approx(expected['losses'], tolerance)


def test_a_release_s_run_whose_config_holds_a_lambda_resumes_as_it_began(tmp_path):
  class Opaque(text.Tiny):
    def Task(self):
      p = super().Task()
      p.Define('scale', lambda x: x, 'JSON cannot hold this.')
      return p

  with tarfile.open(next(_PROMISES.glob('*lm.tar.xz'))) as stored:
    stored.extractall(tmp_path, filter='data')
  run, data = tmp_path / 'run', tmp_path / 'data'
  old = json.loads((run / 'control/config.json').read_text())
  old['config']['params']['task']['params']['scale'] = {
    'opaque': Opaque().Task().scale.__qualname__
  }
  (run / 'control/config.json').write_text(json.dumps(old))
  settings = json.loads((run / 'run.json').read_text())['overrides']
  session = lingo.Session(Opaque, run, datadir=data, overrides=settings)
  session.Train(6)
  assert session.config.input.file_datasource.legacy_reading
  assert [record['loss'] for record in session.History()] == pytest.approx(
    json.loads((tmp_path / 'expected.json').read_text())['losses'], 1e-4
  )
