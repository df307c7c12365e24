"""Batches of labelled images."""

import glob
import logging
import math
import os
import pathlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from lingo import config, core, data, errors, stores
from lingo.data import files, formats, limits, order, patterns, tally
from lingo.data.features import Example
from lingo.tasks.image import pixels

_MOST_CLASSES = 1 << 20
_MOST_BATCH_BYTES = 1 << 32
_LOOKED_AT, _DARK = 256, 32

_log = logging.getLogger(__name__)


class ImageInput(data.RecordInput):
  """Gives `image` (uint8 `[B, H, W, C]`), `label`, `weight` and `name`.

  Its source reads `idx:images|labels`; two `columns` of `arrays:`, or of a table that
  holds image files; or `bytes:` files, whose class is the folder that the pattern's first
  wildcard matches.
  """

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params().Delete('start_early')  # Shards are often sorted by class.
    p.Define('image_shape', (28, 28, 1), 'Height, width, channels. Files are resized.')
    p.Define('num_classes', 0, 'Default: the number of class_names.')
    p.Define('class_names', [], 'The name of each label. Default: its number.')
    p.Define('random_flip', False, 'Whether training mirrors half of the images.')
    p.Define('random_shift', 0, 'Training moves an image by up to so many pixels.')
    pixels.DefineWhiteLevel(p)
    return p

  @classmethod
  def ReadFrom(cls, p: config.Params, path: str) -> None:
    """`path` has a folder for each class, or is a table like the input's own."""
    if patterns.Ending(path) in data.TableEndings() and stores.IsFile(path):
      return super().ReadFrom(p, path)
    if not stores.IsFolder(path):
      raise errors.ConfigError(
        f'{path} must be a folder, with one inside for each class.'
      )
    source = data.SimpleDataSource.Params().Set(
      file_type='bytes', file_pattern='*/**/*'
    )
    p.Set(file_datasource=source, datadir=path, num_samples=0)

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    pixels.CheckSettings(p)
    most = {'num_classes': _MOST_CLASSES, 'random_shift': max(p.image_shape[:2])}
    limits.CheckFields(p, most)
    size = (p.batch_size or 1) * math.prod(p.image_shape)
    limits.Check(
      '`batch_size` times the size of `image_shape`', size, _MOST_BATCH_BYTES
    )
    self.class_names = [str(name) for name in p.class_names or range(p.num_classes)]
    if len(self.class_names) < 2 or p.num_classes not in (0, len(self.class_names)):
      raise errors.ConfigError(
        'An image input needs two or more classes, and a name for all or none; '
        f'num_classes is {p.num_classes} and class_names is {p.class_names}.'
      )
    if p.random_shift < 0:
      raise errors.ConfigError(f'random_shift cannot be negative: {p.random_shift}.')
    self._labels = {name: i for i, name in enumerate(self.class_names)}

  def Check(self) -> None:
    super().Check()
    for part in self.parts:
      rows = self._Open(part, self.do_eval)
      some = range(0, len(rows), max(1, len(rows) // _LOOKED_AT))
      if (peak := max(rows.Get(i, 0)['image'].max() for i in some)) < _DARK:
        _log.warning(
          f'{part}: in {len(some)} images, no pixel is above {peak} of 255. If they are not '
          'meant to be black, set white_level (WHITE_LEVEL in the built-in experiments).'
        )

  def _Features(self) -> dict[str, data.Feature]:
    return {
      'image': data.Feature(np.uint8, tuple(self.params.image_shape)),
      'label': data.Feature(np.int32),
      'name': data.Feature(bytes),
    }

  def _Columns(self) -> tuple[str, ...]:
    return 'x_train', 'y_train'

  def _Records(self, part: files.FileSet) -> Iterator[data.Record]:
    """Yields records whose value is `(image, label)`."""
    has_columns = formats.Get(part.file_type).has_columns
    if not has_columns and part.file_type not in ('idx', 'arrays', 'bytes'):
      raise errors.ConfigError(
        f"{part}: images are read from 'idx:IMAGES|LABELS', 'arrays:PREFIX', "
        "'bytes:FOLDER/*/*', or a table such as Parquet."
      )
    if part.file_type == 'bytes':
      return self._Files(part)
    return (
      r._replace(value=tuple(r.value.values())) if isinstance(r.value, dict) else r
      for r in super()._Records(part)
    )

  def _Files(self, part: files.FileSet) -> Iterator[data.Record]:
    parts = pathlib.PurePath(part.patterns[0]).parts[:-1]
    level = next((i for i, name in enumerate(parts) if glob.has_magic(name)), -2)
    if level >= 0:
      _RequireOpenFolders(part.Path(os.path.join('', *parts[:level])) or '.')
    for record in super()._Records(part):
      if pixels.HasImageExtension(record.file):
        folder = pathlib.PurePath(part.Path(record.file) if level < 0 else record.file)
        yield record._replace(value=(record.value, folder.parts[level]))
      else:
        tally.Skip('not named as an image', record.file)

  def _Examples(self, record: data.Record) -> Iterator[Example]:
    image, label = record.value
    is_file = isinstance(image, bytes) and pixels.HasImageExtension(record.file)
    name = record.file if is_file else str(record.line - 1)
    if isinstance(image, dict):
      name = image.get('path') or name
      image = image.get('bytes')
    if isinstance(image, str | None):
      raise ValueError('holds no image, in bytes or as an array.')
    image = np.array(image) if isinstance(image, list) else image
    convert: Any = pixels.Decode if isinstance(image, bytes) else pixels.FromArray
    yield {
      'image': convert(image, self.params.image_shape, self.params.white_level),
      'label': self._Label(label),
      'name': name.encode(errors='surrogateescape'),
    }

  def _Label(self, label: Any) -> int:
    if np.size(label) != 1:
      raise ValueError(f'a label is one number or name, not {np.size(label)} values.')
    label = np.asarray(label).item()
    if isinstance(label, str | bytes):
      name = label if isinstance(label, str) else label.decode()
      if name not in self._labels:
        raise ValueError(
          f'{name!r} is none of the classes.{errors.Suggest(name, self._labels)}'
        )
      return self._labels[name]
    if label not in range(len(self.class_names)):
      raise ValueError(
        f'the label {label} is not a whole number from 0 to {len(self.class_names) - 1}. '
        'Set num_classes or class_names (CLASS_NAMES in the built-in experiments).'
      )
    return int(label)

  def _FinishBatch(self, batch: core.NestedMap) -> core.NestedMap:
    p = self.params
    if self.do_eval or not (p.random_flip or p.random_shift):
      return batch
    key = order.Key(p.random_seed or 0, 'augmentation', int(core.GetGlobalStep()))
    rng = np.random.RandomState(key % 2**32)
    images, reach = batch.image, p.random_shift
    rows, height, width, _ = images.shape
    if p.random_flip:
      flipped = rng.randint(2, size=[rows, 1, 1, 1])
      images = np.where(flipped, images[:, :, ::-1], images)
    if reach:
      framed = np.pad(images, [(0, 0), (reach, reach), (reach, reach), (0, 0)])
      corners = enumerate(rng.randint(2 * reach + 1, size=[rows, 2]))
      images = np.stack(
        [framed[i, y : y + height, x : x + width] for i, (y, x) in corners]
      )
    batch.image = images
    return batch


def _RequireOpenFolders(top: str) -> None:
  """A pattern would pass over a folder that cannot be listed, and so lose its images."""
  for _, inner, _ in os.walk(top, onerror=tally.Unreadable):
    inner[:] = [name for name in inner if not name.startswith('.')]
