"""Imports users' own source files."""

import importlib
import importlib.util
import os
import pathlib
import sys
import types
from collections.abc import Mapping
from typing import Any

from lingo import errors
from lingo.config import names


def ImportFile(path: str | os.PathLike[str]) -> types.ModuleType:
  """Imports a file as a script would see it: with its folder on the module path."""
  file = pathlib.Path(path).resolve()
  if not file.is_file():
    raise errors.ConfigError(f'There is no file {os.fspath(path)}.')
  name = file.stem if file.stem.isidentifier() else '_experiment'
  while name in sys.modules:
    loaded = getattr(sys.modules[name], '__file__', None)
    if loaded and pathlib.Path(loaded).resolve() == file:
      return sys.modules[name]
    name += '_'
  _AddToPath(file.parent)
  spec = importlib.util.spec_from_file_location(name, file)
  if not spec or not spec.loader:
    raise errors.ConfigError(f'{os.fspath(path)} is not a Python file.')
  module = sys.modules[name] = importlib.util.module_from_spec(spec)
  try:
    spec.loader.exec_module(module)
  except BaseException:
    del sys.modules[name]
    raise
  return module


def ImportIfPresent(module: str) -> types.ModuleType | None:
  """Imports a module, also from the working directory. Its own errors pass through."""
  if not all(part.isidentifier() for part in module.split('.')):
    return None
  _AddToPath(pathlib.Path.cwd())
  try:
    return importlib.import_module(module)
  except ModuleNotFoundError as e:
    if f'{module}.'.startswith(f'{e.name}.'):
      return None
    raise


def ResolveWith(files: Mapping[str, str], object_id: str) -> Any:
  """Imports `module:name`, falling back on the file that `files` recorded for it."""
  module, _, name = object_id.partition(':')
  if module in files and os.path.isfile(files[module]):
    file = pathlib.Path(files[module])
    if '.' in module or file.stem == '__init__':
      _AddToPath(file.parents[module.count('.') + (file.stem == '__init__')])
    elif not hasattr(sys.modules.get(module), name.partition('.')[0]):
      module = ImportFile(file).__name__
  elif not names.IsBuiltIn(module):
    _AddToPath(pathlib.Path.cwd())
  return names.Resolve(f'{module}:{name}')


def _AddToPath(folder: pathlib.Path) -> None:
  if str(folder) not in sys.path:
    sys.path.append(str(folder))
