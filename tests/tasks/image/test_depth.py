"""Deep and dim images keep their contrast, or are refused by name."""

import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import denial
import families
import lingo
from lingo import errors
from lingo.data import tally
from lingo.tasks import image
from lingo.tasks.image import pixels

RAMP = np.array([[0, 0.2, 0.6, 1]])
EXPECTED = [0, 51, 153, 255]


def File(kind, white):
  if kind == 'colour':
    values = np.repeat(np.round(RAMP * white).astype(np.uint16)[..., None], 3, -1)
    return tf.io.encode_png(values).numpy()
  dtype, form = kind.split('.')
  values = RAMP * white if dtype == 'float32' else np.round(RAMP * white)
  Image.fromarray(values.astype(dtype)).save(file := io.BytesIO(), form)
  return file.getvalue()


def Read(content, white=0):
  return pixels.Decode(content, (1, 4, 1), white).ravel().tolist()


@pytest.mark.parametrize(
  ('kind', 'white'),
  [
    ('float32.tiff', 1),
    ('uint16.png', 65535),
    ('uint16.tiff', 65535),
    ('colour', 65535),
  ],
)
def test_the_full_range_needs_no_setting(kind, white):
  assert Read(File(kind, white)) == EXPECTED
  assert Read(File(kind, 0)) == [0] * 4


@pytest.mark.parametrize('white', [255, 4095, 16383])
@pytest.mark.parametrize('kind', ['float32.tiff', 'uint16.png', 'int32.tiff', 'colour'])
def test_another_range_is_refused_and_the_advice_works(kind, white):
  with pytest.raises(ValueError, match=f'from 0 to {white}.*WHITE_LEVEL'):
    Read(File(kind, white))
  assert Read(File(kind, white), white) == EXPECTED


def test_low_ranges_of_8_bits_and_arrays():
  assert Read(File('uint8.png', 15), 15) == EXPECTED
  assert Read(File('uint8.png', 255), 4095) == EXPECTED
  assert pixels.FromArray(RAMP, (1, 4, 1), 1).ravel().tolist() == EXPECTED
  with pytest.raises(ValueError, match='not finite'):
    Read(File('float32.tiff', np.nan))


def test_clipping_and_lost_frames_are_counted():
  first, second = (Image.new('L', (4, 1), shade) for shade in (7, 200))
  first.save(stack := io.BytesIO(), 'TIFF', save_all=True, append_images=[second])
  with tally.Collecting() as counted:
    assert Read(File('uint16.png', 510), 255) == [0, 102, 255, 255]
    assert Read(stack.getvalue()) == [7] * 4
  assert counted.Describe() == (
    'cut 1 (pixels outside 0 to 255 are clipped), cut 1 (only the first frame is read)'
  )


def test_a_stored_run_reads_as_it_began():
  assert Read(File('uint16.png', 4095), None) == [0, 3, 9, 15]
  assert Read(File('float32.tiff', 255), None) == EXPECTED


def Write(folder, content):
  for name in (f'{label}/{i}.png' for label in 'ab' for i in range(12)):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content)


def Session(folder, *settings):
  overrides = [*families.FAMILIES['image'].Overrides(folder), *settings]
  return lingo.Session(
    'image.mnist.LeNet5', folder / 'run', datadir=folder / 'data', overrides=overrides
  )


def test_bad_files_are_named_together_and_the_setting_reaches_predict(tmp_path):
  Write(tmp_path / 'data', File('uint16.png', 4095))
  with pytest.raises(errors.DataError, match=r'(?s)faults:.*a/.*png.*b/.*png'):
    Session(tmp_path).Train(1)
  session = Session(tmp_path, 'WHITE_LEVEL=4095')
  assert session.Predict(str(tmp_path / 'data/a/0.png')) in 'ab'
  with pytest.raises(errors.DataError, match=r'(?s)x.png.*y.png'):
    session.Predict(['x.png', 'y.png'])


def Input(folder, **fields):
  p = image.FindImages(str(folder), 'train', [])
  return p.Set(datadir=str(folder), batch_size=2).Set(**fields).Instantiate()


def test_a_black_data_set_gets_a_warning(tmp_path, caplog):
  Write(tmp_path, File('uint8.png', 1))
  Input(tmp_path, white_level=1).Check()
  assert not caplog.text
  Input(tmp_path).Check()
  assert 'no pixel is above 1 of 255' in caplog.text


@pytest.mark.parametrize('name', ['.', 'a', 'a/3.png'])
def test_what_cannot_be_read_is_named(name, monkeypatch):
  with denial.OpenFolder() as folder, denial.OpenFolder() as cache:
    Write(folder, File('uint8.png', 255))
    Input(folder).Check()
    cache.chmod(0o777)
    monkeypatch.setenv('LINGO_CACHE', str(cache))
    denied = denial.Denied(folder / name)
    with denied, pytest.raises(errors.DataError, match='Permission denied'):
      Input(folder).Check()


@pytest.mark.parametrize(
  'fields',
  [
    {'image_shape': (10**5, 10**5, 3)},
    {'image_shape': (4000, 4000, 3), 'batch_size': 128},
    {'num_classes': 10**9, 'class_names': []},
    {'random_shift': 10**6},
  ],
)
def test_absurd_sizes(tmp_path, fields):
  Write(tmp_path, b'')
  with pytest.raises(errors.ConfigError, match='the limit is'):
    Input(tmp_path, **fields)
