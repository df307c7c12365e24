"""Rewrites the imports of code that was written for Lingvo, and finds what lingo lacks."""

import ast
import contextlib
import dataclasses
import importlib
import inspect
import io
import pathlib
import pkgutil
import tokenize
from collections.abc import Iterator
from typing import Any

from lingo import compat, config, errors
from lingo.compat import _hooks, _refusals, on_use

_MOVED = {
  'lingvo.compat': 'lingo.compat.tf',
  'lingvo.model_registry': 'lingo.compat.model_registry',
  'lingvo.tools.audio_lib': 'lingo.compat.audio_lib',
  'lingvo.core': 'lingo.compat',
}
_ON_USE = {name: f'lingo.compat.on_use.{name}' for name in on_use.__all__}
_UNKNOWN = object()


@dataclasses.dataclass(frozen=True)
class Tree:
  """The folder that is ported, and the name of the package that it becomes."""

  folder: pathlib.Path
  package: str

  def Renamed(self, dotted: str) -> str | None:
    """The new name of a module of this tree, or of something in one."""
    parts, own = dotted.split('.'), self.folder.parts
    for size in range(min(len(parts), len(own)), 0, -1):
      inner = self.folder.joinpath(*parts[size : size + 1])
      if tuple(parts[:size]) == own[-size:] and (
        inner.is_dir() or inner.with_suffix('.py').is_file()
      ):
        return '.'.join([self.package, *parts[size:]])
    return None


class File:
  """One ported file.

  Attributes:
    content: Its new bytes. Every line keeps its number.
    lacks: A line and a message for each thing that lingo lacks.
    imports_own: Whether it imports from its own tree by the package's name.
  """

  def __init__(self, content: bytes, tree: Tree | None) -> None:
    self.content, self.imports_own, self._tree = content, False, tree
    self.lacks: set[tuple[int, str]] = set()
    self._known: dict[str, Any] = {}
    self._refused: dict[str, dict[str, str]] = {}  # By class of this file.
    try:
      encoding = tokenize.detect_encoding(io.BytesIO(content).readline)[0]
      text = content.decode(encoding)
      module = ast.parse(text)
    except (SyntaxError, ValueError) as e:
      self.lacks.add(
        (getattr(e, 'lineno', 0) or 1, f'This is not Python 3: {e.args[0]}.')
      )
      return
    self._used = {x.id for x in ast.walk(module) if isinstance(x, ast.Name)}
    lines = text.encode().splitlines(keepends=True)
    imports = [
      x for x in ast.walk(module) if isinstance(x, ast.Import | ast.ImportFrom)
    ]
    for node in sorted(imports, key=lambda x: (x.lineno, x.col_offset), reverse=True):
      if new := self._Rewritten(node, ast.get_source_segment(text, node) or ''):
        first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
        head, tail = lines[first][: node.col_offset], lines[last][node.end_col_offset :]
        made = (head + new.encode() + tail).splitlines(keepends=True)
        ends = [
          x[len(x.rstrip(b'\r\n')) :] for x in lines[first : last + 1 - len(made)]
        ]
        lines[first : last + 1] = [*made, *ends]
    self.content = b''.join(lines).decode().encode(encoding)
    self._Check(module, frozenset())

  def _Rewritten(self, node: ast.Import | ast.ImportFrom, text: str) -> str | None:
    """Returns the statement that replaces an import, if it changes."""
    if getattr(node, 'level', 0):
      return None
    prefix = f'{node.module}.' if isinstance(node, ast.ImportFrom) else ''
    statements, owners, has_changed = [], set(), False
    for alias in node.names:
      old, bound = prefix + alias.name, alias.asname or alias.name
      new = self._NewName(old, bound, alias.lineno)
      has_changed |= new != old
      owner, _, name = new.rpartition('.')
      owners.add(owner if name == alias.name else '')
      if not owner or '.' in bound or (new == old and not prefix):
        owner, name = '', new
      suffix = '' if bound == name or '.' in bound else f' as {bound}'
      statements.append(f'{f"from {owner} " if owner else ""}import {name}{suffix}')
    if has_changed and prefix and len(owners) == 1 and (owner := owners.pop()):
      return text.replace(prefix[:-1], owner, 1)  # With its layout and comments.
    return '; '.join(statements) if has_changed else None

  def _NewName(self, old: str, bound: str, line: int) -> str:
    if old in _ON_USE:
      return _ON_USE[old]
    moved = next((m for m in _MOVED if f'{old}.'.startswith(f'{m}.')), None)
    own = self._tree and self._tree.Renamed(old.removesuffix('.*'))
    if not (moved or own):
      if old.partition('.')[0] == 'lingvo':
        self.lacks.add(
          (line, f'lingo has no {old}. Port it too, or copy it into this tree.')
        )
      return old
    new = (
      _MOVED[moved] + old[len(moved) :] if moved else f'{own}{".*" * (bound == "*")}'
    )
    if '.' in bound and bound.partition('.')[0] in self._used:
      self.lacks.add((line, f'Give {old} a name with `as`, and use it by that name.'))
      return old
    self.imports_own |= not moved
    if moved:
      found: Any = compat
      for name in new.removesuffix('.*').split('.')[2:]:
        found = self._Member(found, name, line)
      self._known[bound] = found
    return new

  def _Member(self, owner: Any, name: str, line: int) -> Any:
    if owner is compat:
      with contextlib.suppress(ModuleNotFoundError):
        return importlib.import_module(f'lingo.compat.{name}')
    if owner is _UNKNOWN or not (
      inspect.ismodule(owner) or inspect.isclass(owner) or _IsOurs(type(owner))
    ):
      return _UNKNOWN
    try:
      return getattr(owner, name)
    except (AttributeError, ImportError) as e:
      message = str(e)
      if not isinstance(e, errors.UserError):
        what = getattr(owner, '__name__', '').removeprefix('lingo.compat').lstrip('.')
        full = f'{what}.{name}'.lstrip('.')
        hint = errors.Suggest(name, _Public(owner), 0) + f' {_refusals.PAGE}'
        message = f'lingo has no {full}.{hint}' if what or owner is compat else message
      self.lacks.add((line, message))
      return _UNKNOWN

  def _Value(self, node: ast.AST, hidden: frozenset[str]) -> Any:
    if isinstance(node, ast.Name) and node.id not in hidden:
      return self._known.get(node.id, _UNKNOWN)
    if isinstance(node, ast.Attribute):
      return self._Member(
        self._Value(node.value, hidden), node.attr, node.end_lineno or 1
      )
    return _UNKNOWN

  def _Check(self, node: ast.AST, hidden: frozenset[str]) -> None:
    """`hidden` has the local names, which are not what the file imports."""
    if isinstance(node, ast.FunctionDef | ast.Lambda):
      hidden |= frozenset(_Locals(node))
    elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
      self._Value(node, hidden)
    elif isinstance(node, ast.ClassDef):
      self._CheckHooks(node, hidden)
    elif isinstance(node, ast.Call):
      self._CheckFields(node, hidden)
    for child in ast.iter_child_nodes(node):
      self._Check(child, hidden)

  def _CheckHooks(self, node: ast.ClassDef, hidden: frozenset[str]) -> None:
    refused = self._refused[node.name] = {}
    for base in node.bases:
      cls = self._Value(base, hidden)
      refused.update(
        _hooks.Refused(cls)
        if inspect.isclass(cls)
        else self._refused.get(ast.unparse(base), {})
      )
    for method in node.body:
      if isinstance(method, ast.FunctionDef) and method.name in refused:
        message = _hooks.Complaint(node.name, method.name, refused[method.name])
        self.lacks.add((method.lineno, message))

  def _CheckFields(self, node: ast.Call, hidden: frozenset[str]) -> None:
    """Checks `X.Params().Set(field=...)`, where X is lingo's."""
    match node.func:
      case ast.Attribute(ast.Call(ast.Attribute(owner, 'Params'), []), 'Set'):
        cls = self._Value(owner, hidden)
        if isinstance(cls, type) and issubclass(cls, config.Configurable):
          p = cls.Params()
          for key in (key for key in node.keywords if key.arg and key.arg not in p):
            hint = errors.Suggest(
              key.arg or '', [name for name, _ in p.IterParams()], 0
            )
            self.lacks.add(
              (key.lineno, f'{cls.__name__} has no field {key.arg}.{hint}')
            )


def _Public(owner: Any) -> list[str]:
  found = dir(owner)
  if owner is compat:  # `dir` has only the modules that are loaded.
    found = [module.name for module in pkgutil.iter_modules(compat.__path__)]
  return [name for name in found if not name.startswith('_')]


def _IsOurs(cls: type) -> bool:
  return cls.__module__ == 'lingo.compat.tf'


def _Locals(function: ast.AST) -> Iterator[str]:
  for node in ast.walk(function):
    if isinstance(node, ast.arg):
      yield node.arg
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
      yield node.id
