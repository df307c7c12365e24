import concurrent.futures
import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

import lingo
import toys
from lingo import errors, model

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


class _WithTable(toys.Regression):
  def __init__(self, params):
    super().__init__(params)
    self._table = tf.range(1000.0)  # Too large to be written into a function.

  def Inference(self):
    def Predict(theta, x, b):
      y = self.ComputePredictions(theta, lingo.NestedMap(x=x))
      picked = tf.map_fn(lambda i: self._table[i], b, fn_output_signature=tf.float32)
      return {'y': y, 'a/sum': tf.cond(b[0] > 0, lambda: y + picked, lambda: -y)}

    feeds = {'x': tf.TensorSpec([None, 4]), 'b': tf.TensorSpec([None], tf.int32)}
    return {'default': model.Subgraph(Predict, feeds)}


class _Tabled(toys.Line):
  def Task(self):
    return _WithTable.Params().Set(train=super().Task().train)


def test_an_export_answers_as_it_does_in_tensorflow(tmp_path):
  toys.Trained(tmp_path / 'run', experiment=_Tabled).Export(tmp_path / 'export')
  loaded, b = tf.saved_model.load(tmp_path / 'export'), np.int32([7, 900])
  expected = loaded.signatures['default'](x=tf.constant(_X), b=tf.constant(b))
  found = lingo.Predictor(tmp_path / 'export').Run(list(expected), x=_X, b=b)
  np.testing.assert_array_equal(found, list(expected.values()))
  np.testing.assert_allclose(expected['a/sum'] - expected['y'], b, 1e-6)


@pytest.mark.parametrize('name', ['saved_model.pb', 'variables/variables.data-*'])
@pytest.mark.parametrize('length', [0, 50])
def test_a_torn_export_is_refused(folder, tmp_path, name, length):
  (file,) = shutil.copytree(folder / 'export', tmp_path / 'e').glob(name)
  file.write_bytes(file.read_bytes()[:length])
  with pytest.raises(errors.DataError, match='Cannot load the export'):
    lingo.Predictor(tmp_path / 'e')


def test_an_export_refuses_the_variables_of_another(folder, tmp_path):
  toys.Trained(tmp_path / 'run', {'WIDTH': 7}).Export(tmp_path / 'wide')
  shutil.copy(folder / 'export/saved_model.pb', tmp_path / 'wide')
  with pytest.raises(errors.DataError, match='not those of its graph'):
    lingo.Predictor(tmp_path / 'wide')
