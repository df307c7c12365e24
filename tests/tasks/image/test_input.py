import io
import shutil

import numpy as np
import pytest
from PIL import Image

from lingo import core, errors
from lingo.tasks import image
from lingo.tasks.image import pixels
from lingo.tools import keras2ckpt


def _Input(folder, split='train', **fields):
  p = image.FindImages(str(folder), split, ['0', '1', '2'])
  p.Set(datadir=str(folder), image_shape=(8, 8, 1), batch_size=5)
  return p.Set(**fields).Instantiate()


def _Examples(folder, split='train', **fields):
  with core.SetEval(True):
    batches = list(_Input(folder, split, **fields).EvalBatches())
  return sorted(
    (b.image[i].tobytes(), b.label[i]) for b in batches for i in b.weight.nonzero()[0]
  )


def _Expected(bars, split):
  return sorted(zip(map(bytes, bars[f'x_{split}']), bars[f'y_{split}'], strict=True))


@pytest.mark.parametrize('layout', ['idx', 'npz', 'folders', 'checkpoint'])
def test_every_layout_gives_each_image_once(layout, write, bars):
  folder = write(layout)
  if layout == 'checkpoint':
    assert keras2ckpt.Main([f'--dataset={write("idx")}', f'--out={folder}/bars']) == 0
  assert _Examples(folder, 'test', random_shift=2) == _Expected(bars, 'test')
  train, dev = _Examples(folder), _Examples(folder, 'dev')
  assert len(dev) == 3 and sorted(train + dev) == _Expected(bars, 'train')


def test_class_folders_may_be_nested_and_untidy(write, bars, caplog):
  folder = write('folders') / 'train'
  (folder / 'a top/more').mkdir()
  (folder / 'a top/00.PNG').rename(folder / 'a top/more/00.PNG')
  (folder / '.ipynb_checkpoints').mkdir()
  for name in ('README.md', 'a top/Thumbs.db', 'a top/._03.PNG'):
    (folder / name).write_text('no image')
  assert sorted(_Examples(folder) + _Examples(folder, 'dev')) == _Expected(
    bars, 'train'
  )
  assert 'a top/Thumbs.db' in caplog.text
  assert _Input(folder).class_names == ['a top', 'b middle', 'c low']
  assert image.FindImages(str(folder), 'test', []) is None


def test_augmentation_mirrors_and_shifts_by_step(write):
  folder = write('npz')
  plain = next(_Input(folder).TrainBatches(3)).batch.image
  source = _Input(folder, random_flip=True, random_shift=1)
  changed = next(source.TrainBatches(3)).batch.image
  np.testing.assert_array_equal(changed, next(source.TrainBatches(3)).batch.image)
  assert (changed != plain).any()
  for before, after in zip(plain[..., 0], changed[..., 0], strict=True):
    frames = [np.pad(before, 1), np.pad(before[:, ::-1], 1)]
    assert any(
      (f[y : y + 8, x : x + 8] == after).all()
      for f in frames
      for y, x in np.ndindex(3, 3)
    )


def _Cut(file, count):
  file.write_bytes(file.read_bytes()[:-count])


@pytest.mark.parametrize(
  ('layout', 'damage', 'message'),
  [
    (
      'idx',
      lambda d: _Cut(d / 't10k-labels-idx1-ubyte', 1),
      r'cut short for the shape \[13\]',
    ),
    (
      'idx',
      lambda d: _Cut(d / 't10k-images-idx3-ubyte.gz', 9),
      'gzip data is cut short',
    ),
    (
      'idx',
      lambda d: (d / 't10k-labels-idx1-ubyte').write_text('<html>'),
      'not an IDX file',
    ),
    ('idx', lambda d: (d / 't10k-labels-idx1-ubyte').unlink(), "matches 't10k-labels"),
    (
      'idx',
      lambda d: shutil.copy(
        d / 'train-labels-idx1-ubyte', d / 't10k-labels-idx1-ubyte'
      ),
      'has 13 and .* has 60',
    ),
    ('npz', lambda d: shutil.copy(d / 'bars.npz', d / 'b.npz'), 'several data sets'),
    (
      'folders',
      lambda d: _Cut(d / 'test/c low/02.PNG', 60),
      '02.PNG.*cannot be decoded',
    ),
    (
      'folders',
      lambda d: (d / 'test/c low/02.PNG').write_text(''),
      '02.PNG.*not an image',
    ),
    ('folders', lambda d: (d / 'test/c low').rename(d / 'test/c lo'), "mean 'c low'"),
  ],
)
def test_a_damaged_file_is_named(write, layout, damage, message):
  damage(folder := write(layout))
  with pytest.raises(errors.DataError, match=message):
    _Examples(folder, 'test')


@pytest.mark.parametrize(
  ('key', 'change', 'message'),
  [
    ('x_train', lambda x: x / 255, 'whole numbers from 0 to 255'),
    ('x_train', lambda x: x[:, :7], r'shape \[7, 8\], but image_shape'),
    ('y_train', lambda y: y + 1, 'label 3 is not a whole number from 0 to 2'),
    ('y_train', lambda y: np.eye(3)[y], 'not 3 values'),
  ],
)
def test_arrays_that_would_be_misread_are_refused(write, bars, key, change, message):
  bars[key] = change(bars[key])
  with pytest.raises(errors.DataError, match=message):
    _Examples(write('npz'))


def _Decoded(picture, shape=(1, 2, 1), **options):
  picture.save(file := io.BytesIO(), 'PNG', **options)
  return pixels.Decode(file.getvalue(), shape).ravel().tolist()


def test_pictures_are_read_as_a_viewer_shows_them():
  assert _Decoded(Image.fromarray(np.uint16([[0x1000, 0xFFFF]]))) == [16, 255]
  assert _Decoded(Image.fromarray(np.uint8([[[0, 0, 0, 0], [0, 0, 0, 255]]]))) == [
    255,
    0,
  ]
  assert _Decoded(Image.new('RGB', (9, 5), 'red'), (1, 1, 3)) == [255, 0, 0]
  (exif := Image.Exif())[0x0112] = 3  # Upside down.
  assert _Decoded(Image.fromarray(np.uint8([[1, 2]])), exif=exif) == [2, 1]
