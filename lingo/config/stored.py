"""The typed, lossless JSON form of a config.

None, bools, ints, finite floats, strings and lists are plain JSON. Anything else is an
object whose one key, or whose `params` key, says what it is.
"""

import contextlib
import copy
import enum
import math
import os
import pathlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from lingo import errors
from lingo.config import fields, names
from lingo.config import params as params_lib


def ToJson(value: Any) -> Any:
  """Returns `value` as JSON data. A lambda, say, is only marked as `opaque`."""
  if isinstance(value, enum.Enum):
    return {'enum': [ToJson(type(value)), value.name]}
  if isinstance(value, np.generic):
    return ToJson(value.item())
  if isinstance(value, float) and not math.isfinite(value):
    return {'float': repr(value)}
  if value is None or isinstance(value, bool | int | float | str):
    return value
  if isinstance(value, params_lib.Params):
    return {'params': {k: ToJson(value.Get(k)) for k in value.GetKeys()}}
  if isinstance(value, list):
    return [ToJson(v) for v in value]
  if isinstance(value, tuple):
    return {'tuple': [ToJson(v) for v in value]}
  if isinstance(value, dict):
    items = [[ToJson(k), ToJson(v)] for k, v in value.items()]
    return {'dict': items} | ({} if type(value) is dict else ToJson(type(value)))
  if isinstance(value, set | frozenset):
    return {'set': sorted((ToJson(v) for v in value), key=repr)}
  if isinstance(value, bytes):
    return {'bytes': value.hex()}
  if isinstance(value, os.PathLike):
    return {'path': os.fspath(value)}
  if isinstance(value, np.ndarray):
    return {'array': [ToJson(value.tolist()), value.dtype.str]}
  if named := names.NamedTypeOf(value):
    return {'named': [named.kind, value.name]}
  if object_id := names.IdOf(value):
    return {'import': object_id}
  return {'opaque': getattr(value, '__qualname__', type(value).__qualname__)}


def FromJson(
  data: Any, resolve: Callable[[str], Any] = names.Resolve, default: Any = None
) -> Any:
  """Inverts `ToJson`.

  Args:
    data: What `ToJson` returned.
    resolve: Imports a class or function by its id.
    default: What a fresh config holds here. It supplies fields that were added to
      lingo after `data` was stored.
  """

  def Load(item: Any) -> Any:
    return FromJson(item, resolve)

  match data:
    case list():
      return [Load(v) for v in data]
    case {'params': dict(stored)}:
      return _LoadParams(stored, resolve, default)
    case {'tuple': items}:
      return tuple(Load(items))
    case {'dict': items}:
      return (resolve(data['import']) if 'import' in data else dict)(Load(items))
    case {'set': items}:
      return set(Load(items))
    case {'float': number}:
      return float(number)
    case {'bytes': digits}:
      return bytes.fromhex(digits)
    case {'path': path}:
      return pathlib.Path(path)
    case {'array': [items, dtype]}:
      return np.array(Load(items), dtype)
    case {'enum': [cls, member]}:
      return Load(cls)[member]
    case {'named': [kind, name]}:
      return names.NAMED_TYPES[kind].parse(name)
    case {'import': object_id}:
      return resolve(object_id)
    case {'opaque': name}:
      raise errors.ConfigError(
        f'The stored config holds {name!r}, which cannot be imported by name. Name the '
        'experiment as well (--model), or define that value at the top of a module.'
      )
    case dict():
      raise errors.ConfigError(f'The stored config holds an unknown value: {data}')
  return data


def _LoadParams(
  stored: dict[str, Any], resolve: Callable[[str], Any], default: Any
) -> params_lib.Params:
  if 'cls' in stored:
    cls = FromJson(stored['cls'], resolve)
    made = cls.Params() if hasattr(cls, 'Params') else None
    params = made or params_lib.InstantiableParams(cls)
  elif isinstance(default, params_lib.Params) and 'cls' not in default:
    params = default.Copy()
  else:
    params = params_lib.Params()
  for name, field in params_lib.FieldsOf(params).items():
    if field.formerly and name not in stored:
      setattr(params, name, field.formerly[0])
  for name, data in stored.items():
    if name not in params:
      params.Define(name, None, 'Defined by the experiment.')
    setattr(params, name, FromJson(data, resolve, params.Get(name)))
  return params


@contextlib.contextmanager
def BlamingTheFile(path: object) -> Iterator[None]:
  """Reports JSON of the wrong form as damage. Errors in users' own code pass through."""
  try:
    yield
  except (TypeError, ValueError, LookupError, AttributeError) as e:
    if isinstance(e, errors.UserError) or errors.UserLine(e):
      raise
    raise errors.DataError(f'{path} is damaged: {e!r}') from None


def KeepFormerDefaults(new: params_lib.Params, old: Any) -> None:
  """Makes `new`, which is to continue a run stored as `old`, behave as that began.

  `old` is JSON data, since a config that holds a lambda, say, cannot be loaded.
  """
  for stored, field in _Paired(old, new):
    if field.formerly and len(field.history) == 1:
      former = ToJson(field.formerly[0])
      if stored.get(field.name, former) == former:
        field.value = field.formerly[0]


def Completed(data: Any, like: params_lib.Params) -> Any:
  """Returns `data` with the fields that `like` has gained since. It imports nothing."""
  data = copy.deepcopy(data)
  for stored, field in _Paired(data, like):
    if field.name not in stored:
      stored[field.name] = ToJson((*field.formerly, field.default)[0])
  return data


def _Paired(data: Any, value: Any) -> Iterator[tuple[dict[str, Any], fields.Field]]:
  """Yields each field in `value`, with the stored form of the Params that holds it."""
  match data, value:
    case {'params': dict(stored)}, params_lib.Params():
      for name, field in params_lib.FieldsOf(value).items():
        yield from _Paired(stored.get(name), field.value)
        yield stored, field
    case ((list(items) | {'tuple': list(items)}), (list() | tuple())):
      for item, inner in zip(items, value, strict=False):
        yield from _Paired(item, inner)
    case {'dict': list(items)}, dict():
      for key, inner in value.items():
        for item in (x for k, x in items if k == ToJson(key)):
          yield from _Paired(item, inner)


def UserSources(data: Any) -> dict[str, str]:
  """Returns the file of each module, other than lingo's, that `data` imports."""
  found: dict[str, str] = {}
  if isinstance(data, dict) and isinstance(data.get('import'), str):
    module = data['import'].partition(':')[0]
    file = getattr(sys.modules.get(module), '__file__', None)
    if file and not names.IsBuiltIn(module):
      found[module] = os.path.abspath(file)
  if isinstance(data, dict | list):
    for item in data.values() if isinstance(data, dict) else data:
      found |= UserSources(item)
  return found
