import concurrent.futures
import json
import shutil

import numpy as np
import pytest

import lingo
import toys
from lingo import errors

_X = np.arange(8, dtype=np.float32).reshape(2, 4) / 8


def Expected(logdir):
  w = toys.Weights(logdir)
  hidden = np.tanh(_X @ w['net.fc[0].w'] + w['net.fc[0].b'])
  return (hidden @ w['net.fc[1].w'] + w['net.fc[1].b'])[:, 0]


@pytest.fixture(scope='module')
def folder(tmp_path_factory):
  folder = tmp_path_factory.mktemp('predictor')
  toys.Trained(folder / 'run').Export(folder / 'export')
  toys.Trained(folder / 'other', seed=5)
  return folder


@pytest.mark.parametrize('name', ['run', 'export'])
def test_runs_subgraphs(folder, name):
  predictor, y = lingo.Predictor(folder / name), Expected(folder / 'run')
  assert (predictor.feed_keys, predictor.fetch_keys) == (['x'], ['y'])
  assert predictor.subgraphs == ['default', 'lingvo_style']
  np.testing.assert_allclose(predictor.Run('y', x=_X), y, 1e-5)
  (twice,) = lingo.Predictor(folder / name, 'lingvo_style').Run(
    ['twice'], x=_X.tolist()
  )
  np.testing.assert_allclose(twice, 2 * y, 1e-5)
  for fetch, feeds in ('z', {'x': _X}), ('y', {'x': _X, 'w': 1}), ('y', {}):
    with pytest.raises(KeyError):
      predictor.Run(fetch, **feeds)
  with pytest.raises(errors.ConfigError, match='shape'):
    predictor.Run('y', x=[1, 2])


@pytest.mark.parametrize('name', ['run', 'export'])
def test_threads_never_see_half_a_load(folder, name):
  predictor = lingo.Predictor(folder / name)
  answers = [Expected(folder / run) for run in ('run', 'other')]
  with concurrent.futures.ThreadPoolExecutor(4) as pool:
    calls = [pool.submit(predictor.Run, 'y', x=_X) for _ in range(200)]
    for run in ('other', 'run', 'other'):
      predictor.Load(folder / run)
  assert all(any(np.allclose(c.result(), y, 1e-5) for y in answers) for c in calls)
  np.testing.assert_allclose(predictor.Run('y', x=_X), answers[1], 1e-5)


def test_warns_without_a_checkpoint(folder, tmp_path, caplog):
  shutil.copytree(
    folder / 'run', tmp_path / 'run', ignore=shutil.ignore_patterns('train')
  )
  assert lingo.Predictor(tmp_path / 'run').Run('y', x=_X).shape == (2,)
  assert 'initial weights' in caplog.text


def test_an_export_replaces_only_an_export(folder):
  session = lingo.Session(logdir=folder / 'run')
  with pytest.raises(errors.ConfigError, match='not an export'):
    session.Export(folder / 'other')
  assert session.Export(folder / 'export') == folder / 'export'


def test_an_export_imports_no_foreign_code(folder, tmp_path):
  manifest = shutil.copytree(folder / 'export', tmp_path / 'e') / 'export.json'
  foreign = {'frontend': {'params': {'cls': {'import': 'toys:Regression'}}}}
  manifest.write_text(json.dumps(json.loads(manifest.read_text()) | foreign))
  with pytest.raises(errors.ConfigError, match="only lingo's"):
    lingo.Predictor(tmp_path / 'e')
