"""Reads boxes from Waymo's `.bin` files and from JSON Lines."""

import difflib
import functools
import json
import math
import pathlib
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from lingo.errors import CannotRead, DataError, ImportExtra, Suggest
from lingo.tasks.detection.frame import BOX_FIELDS

# The fields that scoring needs, as (name, number, type). Others are skipped.
_MESSAGES = {
  'Box': [
    (name, number, 'double')
    for number, name in enumerate(
      ['x', 'y', 'z', 'width', 'length', 'height', 'heading'], 1
    )
  ],
  'Label': [
    ('box', 1, 'Box'),
    ('type', 3, 'int32'),
    ('difficulty', 5, 'int32'),
    ('num_points', 7, 'int32'),
  ],
  'Object': [
    ('label', 1, 'Label'),
    ('score', 2, 'float'),
    ('overlaps_nlz', 3, 'bool'),
    ('context', 4, 'bytes'),
    ('timestamp', 5, 'int64'),
    ('camera', 6, 'int32'),
  ],
  'Objects': [('objects', 1, 'Object')],
}
_JSON_KEYS = (
  'frame',
  'type',
  'box',
  'score',
  'num_points',
  'difficulty',
  'overlaps_nlz',
)


class Record(NamedTuple):
  """One box, from either format."""

  frame: str
  box: Sequence[float]
  type: int
  score: float
  num_points: int
  difficulty: int
  overlaps_nlz: bool


def ReadRecords(
  path: pathlib.Path, class_names: Sequence[str], is_ground_truth: bool
) -> Iterator[Record]:
  """Yields the boxes of a `.bin` file, or of any other file as JSON Lines."""
  try:
    data = path.read_bytes()
  except OSError as e:
    raise CannotRead(path, e) from e
  if path.suffix.lower() == '.bin':
    return _ReadBin(path, data)
  return _ReadJsonLines(path, data, class_names, is_ground_truth)


@functools.cache
def _ObjectsClass() -> Any:
  """Builds Waymo's `Objects` message at run time, in place of generated code."""
  descriptors, pools, factory = (
    ImportExtra(f'google.protobuf.{module}', 'detection')
    for module in ('descriptor_pb2', 'descriptor_pool', 'message_factory')
  )
  file = descriptors.FileDescriptorProto(name='objects.proto')
  for message, fields in _MESSAGES.items():
    described = file.message_type.add(name=message)
    for name, number, kind in fields:
      label = 'LABEL_REPEATED' if message == 'Objects' else 'LABEL_OPTIONAL'
      typed = (
        {'type_name': kind} if kind in _MESSAGES else {'type': f'TYPE_{kind.upper()}'}
      )
      described.field.add(name=name, number=number, label=label, **typed)
  pool = pools.DescriptorPool()
  pool.Add(file)
  return factory.GetMessageClass(pool.FindMessageTypeByName('Objects'))


def _ReadBin(path: pathlib.Path, data: bytes) -> Iterator[Record]:
  unreadable = DataError(
    f'{path} is cut short, or is not a Waymo Objects message. If it holds JSON Lines, '
    'give it the ending .jsonl.'
  )
  try:
    objects = _ObjectsClass().FromString(data).objects
  except ImportExtra('google.protobuf.message', 'detection').DecodeError as e:
    raise unreadable from e
  if data and not objects:
    raise unreadable
  for number, entry in enumerate(objects):
    label, b = entry.label, entry.label.box
    for field in ('box', 'type'):
      if not label.HasField(field):
        raise DataError(f'{path}: object {number}, counting from 0, has no {field}.')
    frame = f'{entry.context.decode("utf-8", "backslashreplace")}/{entry.timestamp}'
    yield Record(
      f'{frame}/{entry.camera}' if entry.camera else frame,
      (b.x, b.y, b.z, b.length, b.width, b.height, b.heading),
      label.type,
      entry.score if entry.HasField('score') else 1.0,
      label.num_points,
      label.difficulty,
      entry.overlaps_nlz,
    )


def _ReadJsonLines(
  path: pathlib.Path, data: bytes, class_names: Sequence[str], is_ground_truth: bool
) -> Iterator[Record]:
  try:
    text = data.decode(json.detect_encoding(data))
  except UnicodeDecodeError as e:
    raise DataError(
      f"{path} is not UTF-8 text. If it is in Waymo's format, give it the ending .bin."
    ) from e
  types = {name.upper(): i for i, name in enumerate(['UNKNOWN', *class_names])}
  needed = ('frame', 'type', 'box', 'num_points' if is_ground_truth else 'score')
  for number, line in enumerate(
    text.replace('\r\n', '\n').replace('\r', '\n').split('\n'), 1
  ):
    if line.strip():
      try:
        yield _ParseLine(line, types, needed)
      except DataError as e:
        raise DataError(f'{path}, line {number}: {e}') from None


def _IsNumber(value: object, low: float = -1e300, high: float = 1e300) -> bool:
  return (
    isinstance(value, int | float)
    and not isinstance(value, bool)
    and low <= value <= high
  )


def _ParseLine(line: str, types: dict[str, int], needed: Sequence[str]) -> Record:
  try:
    entry = json.loads(line)
  except (ValueError, RecursionError) as e:
    reason = getattr(e, 'msg', e)
    raise DataError(f'not JSON ({reason}). Write one object on each line.') from e
  if not isinstance(entry, dict):
    raise DataError(
      'not a JSON object. Write one object for each box, one on each line.'
    )
  for key in entry.keys() - _JSON_KEYS:
    # Other keys are welcome, but not a misspelt optional one, which would go unnoticed.
    near = difflib.get_close_matches(key.strip().lower(), _JSON_KEYS, 1, 0.8)
    if near and near[0] not in entry:
      raise DataError(f'unknown field {key!r}. Did you mean {near[0]!r}?')
  entry = {key: value for key, value in entry.items() if value is not None}
  for key in needed:
    if key not in entry:
      raise DataError(
        f'the field {key!r} is missing. Each line needs {", ".join(needed)}.'
      )

  def Require(key: str, holds: bool, rule: str) -> None:
    if not holds:
      raise DataError(f'{key} must be {rule}, not {json.dumps(entry[key])}.')

  frame, box, kind = entry['frame'], entry['box'], entry['type']
  if _IsNumber(frame) and frame == math.floor(frame):
    frame = str(int(frame))
  Require('frame', isinstance(frame, str), 'a string or an integer')
  seven = isinstance(box, list) and len(box) == 7 and all(map(_IsNumber, box))
  Require('box', seven, f'7 numbers ({BOX_FIELDS})')
  if isinstance(kind, str):
    name = kind.strip().upper().removeprefix('TYPE_')
    if name not in types:
      raise DataError(f'unknown type {kind!r}.{Suggest(name, types)}')
    kind = types[name]
  known = _IsNumber(kind) and kind in types.values()
  Require('type', known, f'a name or a number from 0 to {max(types.values())}')
  score, points = entry.get('score', 1.0), entry.get('num_points', 0)
  difficulty, nlz = entry.get('difficulty', 0), entry.get('overlaps_nlz', False)
  Require('score', _IsNumber(score, 0, 1), 'a number from 0 to 1')
  Require('num_points', _IsNumber(points, 0), 'a count')
  Require('difficulty', difficulty in (0, 1, 2), '1, 2, or 0 for unset')
  Require('overlaps_nlz', nlz in (False, True), 'true or false')
  return Record(
    unicodedata.normalize('NFC', frame),
    box,
    int(kind),
    score,
    points,
    difficulty,
    bool(nlz),
  )
