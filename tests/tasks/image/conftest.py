import gzip
import struct

import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def bars():
  """`x_train` to `y_test`: 8x8 noise, in which the label says which row is bright."""
  rng, arrays = np.random.default_rng(0), {}
  for split, count in ('train', 60), ('test', 13):
    labels = np.arange(count, dtype=np.uint8) % 3
    images = rng.integers(60, size=[count, 8, 8], dtype=np.uint8)
    images[np.arange(count), 3 * labels] = 255
    arrays |= {f'x_{split}': images, f'y_{split}': labels}
  return arrays


@pytest.fixture
def write(bars, tmp_path):
  """Writes `bars` in a layout, and returns the folder."""

  def Write(layout):
    (folder := tmp_path / layout).mkdir()
    if layout == 'npz':
      np.savez(folder / 'bars.npz', **bars)
    for split, stem in ('train', 'train'), ('test', 't10k'):
      images, labels = bars[f'x_{split}'], bars[f'y_{split}']
      if layout == 'idx':
        (folder / f'{stem}-images-idx3-ubyte.gz').write_bytes(
          gzip.compress(_Idx(images))
        )
        (folder / f'{stem}-labels-idx1-ubyte').write_bytes(_Idx(labels))
      if layout == 'folders':
        for i, (image, label) in enumerate(zip(images, labels, strict=True)):
          file = folder / split / ('a top', 'b middle', 'c low')[label] / f'{i:02}.PNG'
          file.parent.mkdir(parents=True, exist_ok=True)
          Image.fromarray(image).save(file)
    return folder

  return Write


def _Idx(array):
  return (
    struct.pack(f'>HBB{array.ndim}I', 0, 8, array.ndim, *array.shape) + array.tobytes()
  )
