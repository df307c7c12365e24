import keras
import numpy as np
import pytest
import tensorflow as tf

from lingo.tools import keras2ckpt


@pytest.mark.parametrize('layout', ['idx', 'npz', 'keras'])
def test_the_four_arrays_are_written(layout, write, bars, tmp_path, monkeypatch):
  splits = [(bars[f'x_{s}'], bars[f'y_{s}'][:, None]) for s in ('train', 'test')]
  monkeypatch.setattr(keras.datasets.cifar10, 'load_data', lambda: splits)
  folder = write(layout)
  source = {'idx': folder, 'npz': folder / 'bars.npz', 'keras': 'cifar10'}[layout]
  assert keras2ckpt.Main([f'--dataset={source}', f'--out={tmp_path}/new/bars']) == 0
  reader = tf.train.load_checkpoint(f'{tmp_path}/new/bars')
  assert reader.get_variable_to_shape_map().keys() == bars.keys()
  for key, array in bars.items():
    np.testing.assert_array_equal(reader.get_tensor(key), array, strict=True)


def test_a_wrong_source_writes_nothing(bars, tmp_path, capsys):
  np.savez(tmp_path / 'few.npz', x_train=bars['x_train'])
  np.savez(tmp_path / 'uneven.npz', **bars | {'y_test': bars['y_train']})
  (tmp_path / 'text.npz').write_text('no arrays')
  for source, message in [
    (tmp_path / 'few.npz', 'lacks y_train, x_test, y_test'),
    (tmp_path / 'uneven.npz', 'x_test has 13 rows, but y_test has 60'),
    (tmp_path / 'text.npz', 'cannot be read as an .npz file'),
    (tmp_path, 'needs train-images-idx3-ubyte'),
    ('mnsit', "Did you mean 'mnist'"),
  ]:
    assert keras2ckpt.Main([f'--dataset={source}', f'--out={tmp_path}/new/x']) == 2
    assert message in capsys.readouterr().err
  assert not (tmp_path / 'new').exists()
