"""Imports users' own source files."""

import ast
import contextlib
import contextvars
import importlib
import importlib.machinery
import importlib.util
import logging
import os
import pathlib
import sys
import sysconfig
import types
from collections.abc import Iterable, Mapping
from typing import Any

from lingo import errors
from lingo.config import names

_IMPORTING = contextvars.ContextVar('importing', default=False)


class _WouldTrain(BaseException):
  """Ends the import of a file at the point where it would start to train."""


def StopIfOnlyDefining() -> None:
  if _IMPORTING.get():
    raise _WouldTrain


class _Definitions(importlib.machinery.SourceFileLoader):
  """Loads a script. Without a `__main__` guard, what it does once it has defined its
  classes, and set what they read, is left out."""

  def get_code(self, fullname: str) -> types.CodeType:
    tree = ast.parse(self.get_data(self.path), self.path)
    is_guarded = any(
      isinstance(x, ast.If) and '__main__' in ast.dump(x.test) for x in tree.body
    )
    if not is_guarded:
      definitions = [
        i for i, x in enumerate(tree.body) if _Holds(x, ast.ClassDef | ast.FunctionDef)
      ]
      read = {name for i in definitions for name in _Globals(tree.body[i])}
      settings = [
        i for i, x in enumerate(tree.body) if not _IsInert(x) and read & _Assigned(x)
      ]
      end = max([*definitions, *settings], default=-1) + 1
      tree.body[end:] = [x for x in tree.body[end:] if _IsInert(x)]
    return self.source_to_code(tree, self.path)


def _Holds(statement: ast.AST, kind: Any) -> bool:
  return any(isinstance(node, kind) for node in ast.walk(statement))


def _Globals(definition: ast.stmt) -> set[str]:
  read = {x.id for x in ast.walk(definition) if isinstance(x, ast.Name)}
  own = {x.arg for x in ast.walk(definition) if isinstance(x, ast.arg)}
  return (read - own - _Assigned(definition, ast.Name)) | {
    getattr(definition, 'name', '')
  }


def _Assigned(statement: ast.stmt, kind: Any = ast.expr) -> set[str]:
  """The names in what it assigns to, as `a` is in `a = 1`, `a.b = 1` and `a[0] = 1`."""
  return {
    name.id
    for target in ast.walk(statement)
    if isinstance(target, kind) and isinstance(getattr(target, 'ctx', None), ast.Store)
    for name in ast.walk(target)
    if isinstance(name, ast.Name)
  }


def _IsInert(statement: ast.stmt) -> bool:
  if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
    targets = (
      statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    )
    is_literal = not _Holds(statement.value, ast.Name)
    return is_literal and all(isinstance(x, ast.Name) for x in targets)
  return isinstance(statement, ast.Import | ast.ImportFrom)


def ImportFile(
  path: str | os.PathLike[str], was_main: bool = False
) -> types.ModuleType:
  """Imports a file as a script would see it: with its folder on the module path, and
  that of any package around it.

  It never trains: the import ends where it calls `Session.Train`.
  """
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
  _AddToPath(next(p for p in file.parents if not (p / '__init__.py').is_file()))
  loader = _Definitions(name, str(file)) if was_main else None
  spec = importlib.util.spec_from_file_location(name, file, loader=loader)
  if not spec or not spec.loader:
    raise errors.ConfigError(f'{os.fspath(path)} is not a Python file.')
  module = sys.modules[name] = importlib.util.module_from_spec(spec)
  token = _IMPORTING.set(True)
  try:
    spec.loader.exec_module(module)
  except _WouldTrain:
    logging.getLogger(__name__).warning(
      f'{file} trains when it is imported, so it was read only up to there. Put that under '
      "`if __name__ == '__main__':`."
    )
  except BaseException:
    del sys.modules[name]
    raise
  finally:
    _IMPORTING.reset(token)
  return module


def Imports(file: pathlib.Path, package: str | None) -> list[str]:
  """Returns what a file's import statements name, which may be modules or their parts."""
  found = []
  for node in ast.walk(ast.parse(file.read_bytes())):
    if isinstance(node, ast.Import):
      found += [alias.name for alias in node.names]
    elif isinstance(node, ast.ImportFrom) and (package or not node.level):
      base = importlib.util.resolve_name(
        '.' * node.level + (node.module or ''), package
      )
      found += [base, *(f'{base}.{alias.name}' for alias in node.names)]
  return found


def OwnFiles(modules: Iterable[str]) -> dict[str, pathlib.Path]:
  """Returns the source of these modules and of all that they import, by module.

  Of installed packages, only those that define a `Configurable` count, and lingo does not.
  """
  paths = sysconfig.get_paths()
  extending = {m.partition('.')[0] for x in names.CONFIGURABLE.values() for m in x}
  found: dict[str, pathlib.Path] = {}

  def Add(name: str) -> None:
    if name in found or not name or names.IsBuiltIn(name):
      return
    Add(name.rpartition('.')[0])
    if not (file := _SourceOf(name)):
      return
    is_installed = file.is_relative_to(paths['stdlib']) or any(
      x in file.parts for x in ('site-packages', 'dist-packages')
    )
    if not is_installed or name.partition('.')[0] in extending:
      found[name] = file
      package = name if file.stem == '__init__' else name.rpartition('.')[0]
      with contextlib.suppress(SyntaxError, ImportError):  # It could not be imported.
        for imported in Imports(file, package):
          Add(imported)

  for module in modules:
    Add(module)
  return found


def _SourceOf(name: str) -> pathlib.Path | None:
  """It imports nothing, and finds a module that a function has yet to import too."""
  file = getattr(sys.modules.get(name), '__file__', None)
  if name not in sys.modules:
    search = None
    for part in name.split('.'):
      spec = importlib.machinery.PathFinder.find_spec(part, search)
      if not spec:
        return None
      file, search = spec.origin, list(spec.submodule_search_locations or ())
  is_source = isinstance(file, str) and file.endswith('.py') and os.path.isfile(file)
  return pathlib.Path(os.path.abspath(str(file))) if is_source else None


def FileName(module: str, file: pathlib.Path) -> str:
  """Returns the path of a module's file, from the folder that it is imported from."""
  return '/'.join(file.parts[-1 - module.count('.') - (file.stem == '__init__') :])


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
      module = ImportFile(file, module == '__main__').__name__
  elif not names.IsBuiltIn(module):
    _AddToPath(pathlib.Path.cwd())
  return names.Resolve(f'{module}:{name}')


def _AddToPath(folder: pathlib.Path) -> None:
  if str(folder) not in sys.path:
    sys.path.append(str(folder))
