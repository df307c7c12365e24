"""Turns image files and arrays into uint8 `[height, width, channels]`."""

import io
from collections.abc import Sequence

import numpy as np

from lingo import errors

# Formats that Pillow decodes itself; for some others it would start a program.
_FORMATS = ('PNG', 'JPEG', 'BMP', 'GIF', 'WEBP', 'TIFF', 'PPM')
_EXTENSIONS = [
  'png',
  'jpg',
  'jpeg',
  'jfif',
  'bmp',
  'gif',
  'webp',
  'tif',
  'tiff',
  'pbm',
  'pgm',
  'ppm',
]


def HasImageExtension(name: str) -> bool:
  return name.rpartition('.')[2].lower() in _EXTENSIONS


def Decode(content: bytes, shape: Sequence[int]) -> np.ndarray:
  """Returns a file's picture, upright, on white, and stretched to `shape`."""
  pillow = errors.ImportExtra('PIL.Image', 'image')
  image_ops = errors.ImportExtra('PIL.ImageOps', 'image')
  height, width, channels = shape
  if channels not in (1, 3):
    raise errors.ConfigError(f'Image files give 1 or 3 channels, not {channels}.')
  try:
    image = image_ops.exif_transpose(pillow.open(io.BytesIO(content), formats=_FORMATS))
    if image.mode.startswith('I'):  # Pillow's conversion would clip 16 bits to 8.
      image = pillow.fromarray((np.clip(image, 0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
      white = pillow.new('RGBA', image.size, 'white')
      image = pillow.alpha_composite(white, image.convert('RGBA'))
    image = image.convert('L' if channels == 1 else 'RGB')
  except pillow.UnidentifiedImageError:
    raise ValueError(f'not an image. lingo reads {", ".join(_FORMATS)}.') from None
  except (OSError, SyntaxError, pillow.DecompressionBombError) as e:
    raise ValueError(f'the image cannot be decoded ({e}).') from None
  resized = image.resize((width, height), pillow.Resampling.BILINEAR)
  return np.asarray(resized).reshape(shape)


def FromArray(array: np.ndarray, shape: Sequence[int]) -> np.ndarray:
  """Checks an image, which may be flat, or lack an axis for its one channel."""
  height, width, channels = shape
  forms = [(height, width, channels), (height * width * channels,)]
  if array.shape not in forms + [(height, width)] * (channels == 1):
    raise ValueError(
      f'an image has the shape {list(array.shape)}, but image_shape (IMAGE_SHAPE in the '
      f'built-in experiments) is {list(shape)}.'
    )
  if array.dtype != np.uint8:
    numeric = array.dtype.kind in 'iuf'
    if not (numeric and np.all((array >= 0) & (array <= 255) & (array % 1 == 0))):
      raise ValueError('pixels must be whole numbers from 0 to 255.')
  return array.astype(np.uint8, copy=False).reshape(shape)
