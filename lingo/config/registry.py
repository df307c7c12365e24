"""Experiments by name."""

import importlib
import importlib.metadata
import inspect
import pkgutil
import sys
from typing import Any, TypeVar

from lingo import errors
from lingo.config import sources

_BUILT_IN_PACKAGE = 'lingo.params'
_ENTRY_POINT_GROUP = 'lingo.experiments'
_REGISTERED: dict[str, type] = {}

_Class = TypeVar('_Class', bound=type)


class UnknownModelError(errors.UserError, LookupError):
  """A name that is no experiment."""


def KeyOf(cls: type) -> str:
  """The module path, less `lingo.` and `params.`, then the name of the class."""
  if cls.__module__.endswith('test'):
    return f'test.{cls.__name__}'
  parts = cls.__module__.removeprefix('lingo.').split('.')
  return '.'.join(
    [*(p for p in parts if p not in ('params', '__main__')), cls.__name__]
  )


def RegisterSingleTaskModel(cls: _Class) -> _Class:
  """A class decorator that lists an experiment under `KeyOf(cls)`.

  A notebook may define an experiment again. Elsewhere a repeated key is an error.
  """
  key = KeyOf(cls)
  old = _REGISTERED.get(key)
  if old and not _Redefines(cls, old):
    raise errors.ConfigError(
      f'{key} is already registered, by {old.__module__}. Rename one of the classes.'
    )
  _REGISTERED[key] = cls
  return cls


def RegisterMultiTaskModel(cls: _Class) -> _Class:
  """The same, for a `MultiTaskModelParams`."""
  return RegisterSingleTaskModel(cls)


def _Redefines(new: type, old: type) -> bool:
  """Whether `new` comes from running a notebook's cell, or a file, once more."""
  module = sys.modules.get(new.__module__)
  if not hasattr(module, '__file__'):
    return True
  reloading = new.__module__ in getattr(importlib, '_RELOADING', ())
  reimported = (
    getattr(module, old.__name__, None) is not old and '<' not in repr(old)[1:]
  )
  return new.__module__ == old.__module__ and (reloading or reimported)


def GetAllRegisteredClasses() -> dict[str, type]:
  """Imports lingo's experiments and those of installed packages, and returns all."""
  package = importlib.import_module(_BUILT_IN_PACKAGE)
  for module in pkgutil.walk_packages(package.__path__, f'{_BUILT_IN_PACKAGE}.'):
    importlib.import_module(module.name)
  for entry_point in importlib.metadata.entry_points(group=_ENTRY_POINT_GROUP):
    entry_point.load()
  return dict(sorted(_REGISTERED.items()))


def GetClass(class_key: str) -> Any:
  """Finds an experiment: a registered name, `module.Class` or `file.py:Class`."""
  file, colon, name = class_key.rpartition(':')
  if colon:
    return _Member(sources.ImportFile(file), name, file)
  if class_key.endswith('.py'):
    raise UnknownModelError(f'Name the class as well, as in {class_key}:MyExperiment.')
  module_name, _, name = class_key.rpartition('.')
  if class_key not in _REGISTERED:
    sources.ImportIfPresent(f'{_BUILT_IN_PACKAGE}.{module_name}')
  if class_key not in _REGISTERED:
    module = sources.ImportIfPresent(module_name)
    if module and class_key not in _REGISTERED and hasattr(module, name):
      return _Member(module, name, module_name)
  if class_key not in _REGISTERED and class_key not in GetAllRegisteredClasses():
    raise UnknownModelError(
      f'Unknown model {class_key!r}.{errors.Suggest(class_key, _REGISTERED, 0)} '
      '`lingo list` shows the registered ones; name your own as file.py:Class.'
    )
  return _REGISTERED[class_key]


def _Member(module: object, name: str, where: str) -> type:
  experiments = {
    k: v for k, v in vars(module).items() if inspect.isclass(v) and hasattr(v, 'Task')
  }
  if name not in experiments:
    raise UnknownModelError(
      f'{where} defines no experiment {name!r}.{errors.Suggest(name, experiments)}'
    )
  return experiments[name]
