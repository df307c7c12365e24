"""One field of a config: its value, its help, and who set it."""

import contextvars
import dataclasses
import functools
import importlib
import linecache
import os
import re
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from lingo import errors

_THIS_PACKAGE = os.path.dirname(__file__) + os.sep


@functools.cache
def _BuiltInFolders() -> tuple[str, ...]:
  packages = map(importlib.import_module, ('lingo', 'lingo.tasks'))
  return tuple(os.path.join(folder, '') for p in packages for folder in p.__path__)


class Builder(NamedTuple):
  """The object under construction, which may be filling in its templates."""

  name: str
  fields: Mapping[str, 'Field']


BUILDER: contextvars.ContextVar[Builder | None] = contextvars.ContextVar(
  'builder', default=None
)


class Origin(NamedTuple):
  """One assignment: by a line of code, or by the command-line `flag`."""

  value: Any
  file: str = ''
  line: int = 0
  builder: Builder | None = None
  flag: str = ''

  @property
  def is_built_in(self) -> bool:
    return self.file.startswith(_BuiltInFolders())

  @classmethod
  def OfCaller(cls, value: Any) -> 'Origin':
    frame = sys._getframe(2)
    while frame.f_back and frame.f_code.co_filename.startswith(_THIS_PACKAGE):
      frame = frame.f_back
    return cls(value, frame.f_code.co_filename, frame.f_lineno, BUILDER.get())


@dataclasses.dataclass(slots=True)
class Field:
  """One setting of a `Params`.

  Attributes:
    history: Every assignment, the definition first.
    path: Where the field stood in the experiment, once that is known. Copies keep it.
    formerly: In a 1-tuple, its value for runs from before it existed, if not the default.
  """

  name: str
  value: Any
  help: str
  history: tuple[Origin, ...]
  path: str = ''
  formerly: tuple[Any, ...] = ()

  @property
  def default(self) -> Any:
    return self.history[0].value

  @property
  def flag(self) -> str:
    """The flag that overrode this field, if one did."""
    return next((o.flag for o in reversed(self.history) if o.flag), '')


def OverwriteError(field: Field, origin: Origin) -> errors.ConfigError:
  """The error for a parent that is about to discard an override of `field`."""
  assert origin.builder
  source = Source(field.name, origin)
  advice = f'Set {source.path or source.name} instead.' if source else 'Remove it.'
  return errors.ConfigError(
    f'The override {field.flag} would have no effect: its parent '
    f'{origin.builder.name} overwrites that field '
    f'({os.path.basename(origin.file)}:{origin.line}). {advice}'
  )


def Source(name: str, origin: Origin) -> Field | None:
  """Finds the field whose value parents handed down, ending in `origin`."""
  if not origin.builder:
    return None
  code = ''.join(linecache.getline(origin.file, origin.line + i) for i in range(8))
  same = [
    f
    for f in origin.builder.fields.values()
    if type(f.value) is type(origin.value) and repr(f.value) == repr(origin.value)
  ]

  def Distance(field: Field) -> tuple[bool, int, bool]:
    assigned = re.search(rf'\b{name}\s*=\s*\w+\.{field.name}\b', code)
    read = re.search(rf'\.{field.name}\b', code)
    return not assigned, read.start() if read else len(code), field.name != name

  if not same:
    return None
  source = min(same, key=Distance)
  return Source(source.name, source.history[-1]) or source
