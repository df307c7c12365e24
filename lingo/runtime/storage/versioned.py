"""JSON files that carry the version of their format."""

import json
import pathlib
import types
import typing
from collections.abc import Mapping
from typing import Any

from lingo import errors, fs


def WriteJson(path: pathlib.Path, version: int, data: dict[str, Any]) -> None:
  fs.WriteText(path, json.dumps({'format_version': version} | data, indent=1) + '\n')


def ReadJson(path: pathlib.Path, version: int, **kinds: Any) -> dict[str, Any]:
  """Reads what `WriteJson` wrote with this `version` or an earlier one; see `Check`."""
  try:
    data = json.loads(path.read_bytes())
  except OSError as e:
    raise errors.CannotRead(path, e) from None
  except (ValueError, RecursionError) as e:
    raise errors.DataError(f'{path} is damaged: {e}') from None
  return Check(data, version, path, kinds)


def Check(data: Any, version: int, source: object, kinds: Mapping[str, Any]) -> Any:
  """Returns `data`. `kinds` has the type of each key: one that allows None is optional."""
  found = data.get('format_version') if isinstance(data, dict) else None
  if not isinstance(found, int):
    raise errors.DataError(f'{source} has no format version: lingo did not write it.')
  if found > version:
    raise errors.UserError(
      f'{source} has format version {found}, and this lingo reads up to {version}. '
      'Upgrade lingo.'
    )
  for key, kind in kinds.items():
    if not IsA(data.get(key), kind):
      fault = (
        f'its {key!r} is {data[key]!r:.60}' if key in data else f'it has no {key!r}'
      )
      raise errors.DataError(f'{source} is damaged: {fault}.')
  return data


def IsA(value: Any, kind: Any) -> bool:
  """`isinstance`, which also takes such types as `dict[str, list[int]] | None`."""
  origin, inner = typing.get_origin(kind), typing.get_args(kind)
  if origin is types.UnionType:
    return any(IsA(value, option) for option in inner)
  if origin is None:
    return kind is Any or isinstance(value, kind)
  items = value.values() if isinstance(value, dict) else value
  return isinstance(value, origin) and all(IsA(x, inner[-1]) for x in items)
