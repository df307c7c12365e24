"""Golden text, arrays and NestedMaps, each in a readable file."""

import collections
import difflib
import hashlib
import json
import os
import pathlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from lingo.testing import updating

_VERSION = 1


class GoldensOfTest:
  """The files `goldens/<test file>/<test>[.<name>]`, beside a test's source."""

  def __init__(self, source: str | os.PathLike[str], test: str) -> None:
    self._folder = pathlib.Path(source).parent / 'goldens' / pathlib.Path(source).stem
    self._test = test
    self._uses: collections.Counter[str] = collections.Counter()

  def Compare(self, value: Any, name: str = '', **tolerances: float) -> None:
    """Calls `CompareToGoldenFile`. Later calls with the same name are numbered."""
    __tracebackhide__ = True
    self._uses[name] += 1
    number = str(self._uses[name]) if self._uses[name] > 1 else ''
    stem = '.'.join(filter(None, [self._test, name, number]))
    if (safe := re.sub(r'[^\w.\[\]-]', '_', stem)[:120]) != stem:
      safe += '-' + hashlib.sha256(stem.encode()).hexdigest()[:8]
    ending = '.txt' if isinstance(value, str) else '.json'
    CompareToGoldenFile(self._folder / (safe + ending), value, **tolerances)


def CompareToGoldenFile(
  path: str | os.PathLike[str], value: Any, rtol: float = 1e-5, atol: float = 1e-6
) -> None:
  """Fails unless `value` matches the file, which --update_goldens rewrites.

  `value` is text, an array, a tensor, or dicts, lists and tuples of those. Keys, shapes
  and dtypes must be equal, and so must everything but floats.
  """
  __tracebackhide__ = True
  path, is_updating = pathlib.Path(path), updating.IsUpdating()
  content = value if isinstance(value, str) else _ToJson(value)
  if not path.is_file():
    problem = 'It is missing.'
  else:
    golden = path.read_text('utf-8-sig', errors='replace')
    if isinstance(value, str):
      problem = _TextDifference(golden, value)
    else:
      problem = _ArrayDifference(golden, content, rtol, atol)
  if problem and is_updating:
    updating.Write(path, content.encode())
  elif problem:
    raise AssertionError(
      f'The golden {path} does not match. {problem}\n{updating.HINT}'
    )


def _TextDifference(golden: str, text: str) -> str:
  # Git may change a file's line ends.
  old, new = (re.split(r'\r\n?|\n', x) for x in (golden, text))
  lines = list(difflib.unified_diff(old, new, 'golden', 'now', lineterm=''))
  return '\n'.join(['', *lines]) if lines else ''


def _Leaves(value: Any, path: str = 'value') -> Iterator[tuple[str, Any]]:
  if isinstance(value, Mapping) and value:
    for key in sorted(value, key=str):
      yield from _Leaves(value[key], f'{path}.{key}')
  elif isinstance(value, list | tuple) and not all(map(np.isscalar, value)):
    for i, item in enumerate(value):
      yield from _Leaves(item, f'{path}[{i}]')
  else:
    yield path, value


def _ToJson(value: Any) -> str:
  """One array a line, so that a diff shows which of them changed."""
  lines = []
  for path, leaf in _Leaves(value):
    array = np.asarray(leaf)
    is_float = 'float' in array.dtype.name
    entry = {
      'dtype': 'object' if array.dtype.kind in 'OSU' else array.dtype.name,
      'shape': array.shape,
      # The str of a NumPy float is the shortest that its own dtype reads back.
      'values': [float(str(x)) for x in array.flat]
      if is_float
      else array.ravel().tolist(),
    }
    lines.append(f'{json.dumps(path)}: {json.dumps(entry, default=_Bytes)}')
  return (
    f'{{"format_version": {_VERSION}, "arrays": {{\n' + ',\n'.join(lines) + '\n}}\n'
  )


def _Bytes(value: Any) -> str:
  if not isinstance(value, bytes):
    raise TypeError(f'A golden cannot hold a {type(value).__name__}.')
  return value.decode(errors='surrogateescape')


def _ArrayDifference(golden: str, content: str, rtol: float, atol: float) -> str:
  new = json.loads(content)['arrays']
  try:
    stored = json.loads(golden)
    if stored['format_version'] != _VERSION:
      return f'Its format is version {stored["format_version"]}, not {_VERSION}.'
    old = stored['arrays']
    problems = [f'{key} is gone.' for key in old if key not in new]
    for key, entry in new.items():
      if (
        problem := _Difference(old[key], entry, rtol, atol) if key in old else 'is new'
      ):
        problems.append(f'{key} {problem}.')
  except (ValueError, KeyError, TypeError) as e:
    return f'It is damaged ({e}).'
  return ''.join(f'\n  {problem}' for problem in problems)


def _Difference(
  old: dict[str, Any], new: dict[str, Any], rtol: float, atol: float
) -> str:
  if (old['dtype'], old['shape']) != (new['dtype'], new['shape']):
    return f'was {old["dtype"]}{old["shape"]}, and is {new["dtype"]}{new["shape"]}'
  pairs = list(zip(old['values'], new['values'], strict=True))
  if 'float' in new['dtype']:
    same = np.isclose(new['values'], old['values'], rtol, atol, equal_nan=True)
  else:
    same = np.array([a == b for a, b in pairs], bool)
  if same.all():
    return ''
  first = int(same.argmin())
  index = [int(i) for i in np.unravel_index(first, new['shape'])]
  return (
    f'differs in {(~same).sum()} of {same.size} places; at {index} it was '
    f'{pairs[first][0]!r}, and is {pairs[first][1]!r}'
  )
