"""Names for the things that a config holds by reference: classes, functions, dtypes."""

import dataclasses
import importlib
import sys
from collections.abc import Callable
from typing import Any

from lingo import errors


@dataclasses.dataclass(frozen=True)
class NamedType:
  """A type from a library that this package must not import, such as `tf.DType`.

  Its values have a `name` attribute, which `parse` turns back into the value.
  """

  kind: str
  cls: type
  parse: Callable[[str], Any]


NAMED_TYPES: dict[str, NamedType] = {}


def RegisterNamedType(kind: str, cls: type, parse: Callable[[str], Any]) -> None:
  NAMED_TYPES[kind] = NamedType(kind, cls, parse)


def NamedTypeOf(value: object) -> NamedType | None:
  return next((t for t in NAMED_TYPES.values() if isinstance(value, t.cls)), None)


def IsBuiltIn(module: str) -> bool:
  return module.partition('.')[0] == 'lingo'


def IdOf(obj: Any) -> str | None:
  """Returns `module:name` for a class or function, or None if it cannot be imported.

  A built-in is named by the outermost package that exports it, so its id does not
  depend on which file holds it.
  """
  module, name = getattr(obj, '__module__', None), getattr(obj, '__qualname__', '<>')
  if not module or '<' in name or getattr(obj, '__self__', None) not in _Unbound(obj):
    return None
  if IsBuiltIn(module):
    parts = module.split('.')
    for length in range(2, len(parts)):
      package = '.'.join(parts[:length])
      if vars(sys.modules[package]).get(name) is obj:
        return f'{package}:{name}'
  return f'{module}:{name}'


def _Unbound(obj: Any) -> tuple[Any, ...]:
  """The values of `__self__` that do not make `obj` a method of some instance."""
  return None, sys.modules.get(obj.__module__)


def Resolve(object_id: str) -> Any:
  """Imports what `IdOf` named."""
  module, _, name = object_id.partition(':')
  try:
    found = importlib.import_module(module)
  except ModuleNotFoundError as e:
    if not f'{module}.'.startswith(f'{e.name}.'):
      raise  # The module exists; an import inside it failed.
    raise errors.ConfigError(
      f'Cannot import {module!r}, which defines {name}. Put its folder on PYTHONPATH.'
    ) from None
  for part in name.split('.'):
    if not hasattr(found, part):
      raise errors.ConfigError(
        f'{module!r} has no {name!r}.{errors.Suggest(part, dir(found), 0)}'
      )
    found = getattr(found, part)
  return found


# Every `Configurable` class that has been defined: by its bare name, then by its module.
CONFIGURABLE: dict[str, dict[str, Any]] = {}


def FindConfigurable(name: str, path: str) -> Any:
  """Returns the class called `name` or `module.name`, to configure the field `path`."""
  module, _, bare = name.rpartition('.')
  known = (
    [Resolve(f'{module}:{bare}')] if module else CONFIGURABLE.get(name, {}).values()
  )
  found = [cls for cls in known if hasattr(cls, 'Params')]
  # What has only Lingvo's spelling gives way to any other class of its name.
  found = [x for x in found if not x.__module__.startswith('lingo.compat.')] or found
  if len(importable := [cls for cls in found if IdOf(cls)]) > 1:
    listed = sorted(str(IdOf(cls)).replace(':', '.') for cls in importable)
    raise errors.ConfigError(
      f'{path}: several classes are called {name}. Give one of {", ".join(listed)}.'
    )
  if not found:
    raise errors.ConfigError(
      f'{path} holds Params: name a class, or set one of its fields. '
      f'{name!r} is no such class.{errors.Suggest(name, CONFIGURABLE, 0)}'
    )
  return (importable or found)[-1]
