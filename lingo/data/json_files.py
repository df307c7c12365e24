"""JSON Lines, and files that hold one JSON array of objects."""

import itertools
import json
from collections.abc import Iterable, Sequence
from typing import Any

from lingo import errors
from lingo.data import columns, formats, tally
from lingo.text import lines

_Decode = json.JSONDecoder().raw_decode


def Read(paths: Sequence[str], options: formats.ReadOptions) -> formats.Numbered:
  path = paths[0]
  if not options.piece and _IsArray(path, options):
    return columns.Chosen(path, _Items(path, options), 'a JSON array', options.columns)
  return _Lines(path, options)


def Split(path: str, options: formats.ReadOptions) -> list[lines.Piece]:
  return [] if _IsArray(path, options) else lines.Split(path, options.encoding)


def _IsArray(path: str, options: formats.ReadOptions) -> bool:
  return lines.Head(path, options.encoding).lstrip().startswith('[')


def _Items(path: str, options: formats.ReadOptions) -> formats.Numbered:
  text = '\n'.join(lines.Read(path, options.encoding, longest=None))
  try:
    items = _Parsed(text)
  except ValueError as e:
    line = getattr(e.__cause__, 'lineno', 1)
    raise errors.DataError(
      f'{path}:{line}: {e} Write one array of objects, or one object, in braces, on '
      'each line.'
    ) from e
  for number, item in enumerate(items, 1):
    if not isinstance(item, dict):
      raise errors.DataError(f'{path}:{number}: an item must be one object, in braces.')
    yield number, item


def _Lines(path: str, options: formats.ReadOptions) -> formats.Numbered:
  columns.Note('jsonl', wanted := options.columns)
  first = options.piece.first if options.piece else 1
  read: Iterable[str] = lines.Read(path, options.encoding, options.piece)
  is_first = first == 1
  for number, line in zip(itertools.count(first), read):
    if not line or line.isspace():
      tally.SkipBlank()
      continue
    try:
      try:
        value = _Parsed(line)
      except ValueError as e:
        raise ValueError(f'{e} JSON Lines has one object on each line.') from e
      if not isinstance(value, dict):
        raise ValueError('JSON Lines has one object, in braces, on each line.')
      value = columns.Select(value, wanted)
    except ValueError as e:
      tally.Fault(f'{path}:{number}: {e}')
      if is_first:  # The file is of another kind, and every line would say so.
        return
    else:
      yield number, value
    is_first = False


def _Parsed(text: str) -> Any:
  try:
    value, end = _Decode(text) if text.startswith('{') else (None, 0)
    if not end or end < len(
      text
    ):  # This looks for white space too, which takes longer.
      value = json.loads(text)
    # Half a surrogate pair is not text.
    if '\\' in text and ('\\ud' in text or '\\uD' in text):
      json.dumps(value, ensure_ascii=False).encode()
  except (ValueError, RecursionError) as e:
    cause = f'{e.msg}, column {e.colno}' if isinstance(e, json.JSONDecodeError) else e
    raise ValueError(f'not JSON ({cause}).') from e
  return value
