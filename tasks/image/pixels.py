"""Turns image files and arrays into uint8 `[height, width, channels]`."""

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import config, errors
from lingo.data import limits, tally
from lingo.layers import windows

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
_MOST_VALUES = 1 << 26
_WHITE_16 = 65535
_PNG_DEPTH, _TIFF_DEPTHS = 24, 258  # A byte's place, and a tag.
_SETTING = 'white_level (WHITE_LEVEL in the built-in experiments)'


def HasImageExtension(name: str) -> bool:
  return name.rpartition('.')[2].lower() in _EXTENSIONS


def DefineWhiteLevel(p: config.Params) -> None:
  p.Define(
    'white_level',
    0.0,
    'The value of white, such as 4095 for 12 bits. 0 goes by the format, and refuses a '
    'deep image that this would darken. None is 65535, or 255 for floats, unchecked.',
  )
  config.params.Formerly(p, 'white_level', None)


def CheckSettings(p: config.Params) -> None:
  """Checks `image_shape` and `white_level`."""
  windows.CheckSizes(p, image_shape=3)
  limits.Check('The size of `image_shape`', math.prod(p.image_shape), _MOST_VALUES)
  if not 0 <= (p.white_level or 0) < math.inf:
    raise errors.ConfigError(f'white_level must be 0 or more; got {p.white_level}.')


def Decode(content: bytes, shape: Sequence[int], white: float | None = 0) -> np.ndarray:
  """Returns a file's picture, upright, on white, and stretched to `shape`."""
  pillow = errors.ImportExtra('PIL.Image', 'image')
  image_ops = errors.ImportExtra('PIL.ImageOps', 'image')
  height, width, channels = shape
  if channels not in (1, 3):
    raise errors.ConfigError(f'Image files give 1 or 3 channels, not {channels}.')
  try:
    image = pillow.open(io.BytesIO(content), formats=_FORMATS)
    if image.format != 'MPO' and getattr(image, 'is_animated', False):
      tally.Cut('only the first frame is read')
    if white is not None:
      image = _Upright8Bit(image, content, white)
    elif (image := image_ops.exif_transpose(image)).mode.startswith('I'):
      image = pillow.fromarray((np.clip(image, 0, _WHITE_16) >> 8).astype(np.uint8))
    if image.has_transparency_data:
      paper = pillow.new('RGBA', image.size, 'white')
      image = pillow.alpha_composite(paper, image.convert('RGBA'))
    image = image.convert('L' if channels == 1 else 'RGB')
  except pillow.UnidentifiedImageError:
    raise ValueError(f'not an image. lingo reads {", ".join(_FORMATS)}.') from None
  except (OSError, SyntaxError, pillow.DecompressionBombError) as e:
    raise ValueError(f'the image cannot be decoded ({e}).') from None
  resized = image.resize((width, height), pillow.Resampling.BILINEAR)
  return np.asarray(resized).reshape(shape)


def _Upright8Bit(image: Any, content: bytes, white: float) -> Any:
  pillow = errors.ImportExtra('PIL.Image', 'image')
  upright = errors.ImportExtra('PIL.ImageOps', 'image').exif_transpose
  if image.mode.startswith(('I', 'F')):
    return pillow.fromarray(_Scaled(np.asarray(upright(image)), white))
  # Of 16-bit colours, Pillow keeps only the high bytes.
  if image.format == 'PNG' and content[_PNG_DEPTH] == 16:
    image.load()  # It names any damage.
    try:
      values = tf.io.decode_png(content, 4, tf.uint16).numpy()
    except tf.errors.InvalidArgumentError:
      raise OSError('its PNG data is damaged') from None
    alpha = (values[..., 3] >> 8).astype(np.uint8)
    scaled = pillow.fromarray(np.dstack([_Scaled(values[..., :3], white), alpha]))
    scaled.info['exif'] = image.getexif().tobytes()
    return upright(scaled)
  is_deep = image.format == 'TIFF' and 16 in image.tag_v2.get(_TIFF_DEPTHS, ())
  image = upright(image)
  if is_deep and white != _WHITE_16:
    if white or np.max(image.convert('RGB')) < 64:
      raise ValueError(
        'of a colour TIFF with 16 bits, only the high 8 can be read, which would darken '
        f'it. Save it as PNG; or if white is {_WHITE_16}, say so in {_SETTING}.'
      )
  elif 0 < white < 255:
    values = np.array(image.convert('RGBA'))
    values[..., :3] = _Scaled(values[..., :3], white)
    return pillow.fromarray(values)
  return image


def _Scaled(values: np.ndarray, white: float) -> np.ndarray:
  """Maps 0 to `white` onto uint8. No image is stretched by itself: brightness counts."""
  is_float = values.dtype.kind == 'f'
  low, high = values.min(), values.max()
  if not np.isfinite([low, high]).all():
    raise ValueError('a pixel is not finite.')
  if not white:
    white, dimmest = (1, 1 / 16) if is_float else (_WHITE_16, 1 << 14)
    if low < 0 or high > white or 0 < high < dimmest:
      raise ValueError(
        f'its pixels run from {low:g} to {high:g}, but in its format white is {white}. '
        f'Give the value of white in {_SETTING}: 255 for 8 bits, 4095 for 12, 65535 for 16.'
      )
  if low < 0 or high > white:
    tally.Cut(f'pixels outside 0 to {white:g} are clipped')
  values = np.clip(values.astype(np.float64), 0, white)
  if is_float or white < 255:
    return np.round(values * (255 / white)).astype(np.uint8)
  return (values * 256 // (white + 1)).astype(np.uint8)


def FromArray(
  array: np.ndarray, shape: Sequence[int], white: float | None = 0
) -> np.ndarray:
  """Checks an image, which may be flat, or lack an axis for its one channel."""
  height, width, channels = shape
  forms = [(height, width, channels), (height * width * channels,)]
  if array.shape not in forms + [(height, width)] * (channels == 1):
    raise ValueError(
      f'an image has the shape {list(array.shape)}, but image_shape (IMAGE_SHAPE in the '
      f'built-in experiments) is {list(shape)}.'
    )
  numeric = array.dtype.kind in 'iuf'
  if numeric and white and (white < 255 or array.dtype != np.uint8):
    array = _Scaled(array, white)
  if array.dtype != np.uint8 and not (
    numeric and np.all((array >= 0) & (array <= 255) & (array % 1 == 0))
  ):
    raise ValueError(
      f'pixels must be whole numbers from 0 to 255, or white be given in {_SETTING}.'
    )
  return array.astype(np.uint8, copy=False).reshape(shape)
