"""Writes x_train, y_train, x_test and y_test to a checkpoint of arrays.

python -m lingo.tools.keras2ckpt --dataset=mnist --out=data/mnist
"""

import argparse
import os
import sys
import zipfile
from collections.abc import Sequence

import numpy as np

from lingo import errors, fs, startup

_KERAS = ('mnist', 'fashion_mnist', 'cifar10', 'cifar100')
_KEYS = ('x_train', 'y_train', 'x_test', 'y_test')


def _FromKeras(name: str) -> list[np.ndarray]:
  datasets = errors.ImportExtra('keras', 'keras').datasets
  try:
    train, test = getattr(datasets, name).load_data()
  except Exception as e:  # Keras raises a bare Exception when a download fails.
    raise errors.DataError(
      f'Keras cannot fetch {name} ({e}). Give --dataset an .npz file or a folder of IDX '
      'files instead.'
    ) from None
  return [*train, *test]


def _FromNpz(path: str) -> list[np.ndarray]:
  try:
    with np.load(path, allow_pickle=False) as archive:
      found = {key.lower(): archive[key] for key in archive if key.lower() in _KEYS}
      names = list(archive)
  except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as e:
    raise errors.DataError(f'{path} cannot be read as an .npz file ({e}).') from None
  if missing := [key for key in _KEYS if key not in found]:
    raise errors.DataError(
      f'{path} lacks {", ".join(missing)}; it holds {", ".join(names)}.'
    )
  return [found[key] for key in _KEYS]


def _FromIdx(folder: str) -> list[np.ndarray]:
  from lingo.data import idx
  from lingo.tasks.image import layout

  found = layout.FindIdxFiles(folder)
  if not {'train', 'test'} <= found.keys():
    raise errors.DataError(
      f'{folder} needs train-images-idx3-ubyte and t10k-images-idx3-ubyte, gzipped or '
      'not, each with its labels-idx1-ubyte.'
    )
  paths = ([os.path.join(folder, name) for name in found[k]] for k in ('train', 'test'))
  return [array for pair in paths for array in idx.ReadAligned(pair)]


def _Read(source: str) -> dict[str, np.ndarray]:
  if source in _KERAS:
    found = _FromKeras(source)
  elif os.path.exists(source):
    found = _FromIdx(source) if os.path.isdir(source) else _FromNpz(source)
  else:
    raise errors.DataError(
      f'{source!r} is no file, folder or Keras data set.{errors.Suggest(source, _KERAS)}'
    )
  arrays = dict(zip(_KEYS, map(np.atleast_1d, found), strict=True))
  for x, y in (_KEYS[:2], _KEYS[2:]):
    if arrays[y].shape[1:] == (1,):  # CIFAR's labels are a column.
      arrays[y] = arrays[y][:, 0]
    if len(arrays[x]) != len(arrays[y]):
      raise errors.DataError(
        f'{source}: {x} has {len(arrays[x]):,} rows, but {y} has {len(arrays[y]):,}.'
      )
  return arrays


def Run(args: argparse.Namespace) -> None:
  startup.ImportTensorFlow()
  from lingo import core

  out = fs.LocalPath(args.out, 'A checkpoint')
  if out.is_dir():
    raise errors.ConfigError(
      f'--out is a prefix, such as {out / "data"}, not a folder.'
    )
  arrays = _Read(args.dataset)
  with fs.Publishing(out) as draft:
    core.WriteNpArrays(draft, core.NestedMap(arrays))
  for name, array in arrays.items():
    print(f'{name} {array.dtype}{list(array.shape)}')


def Main(argv: Sequence[str] | None = None) -> int:
  parser = argparse.ArgumentParser(
    description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
  )
  parser.add_argument(
    '--dataset',
    default='mnist',
    help=f'{", ".join(_KERAS)} (downloaded); an .npz file; or a folder of IDX files.',
  )
  parser.add_argument('--out', required=True, help='The prefix of the checkpoint.')
  args = parser.parse_args(argv)
  return startup.RunCommand(lambda: Run(args))


if __name__ == '__main__':
  sys.exit(Main())
