"""Overrides from the command line: `path=value`, or `ATTRIBUTE=value`."""

import dataclasses
import difflib
import itertools
import re
from collections.abc import Iterable, Mapping
from typing import Any

from lingo import errors
from lingo.config import params as params_lib
from lingo.config import text

_DEEPEST = 64


@dataclasses.dataclass(frozen=True)
class Override:
  """A new value for a field or an experiment's attribute.

  Attributes:
    value: As text, which is parsed as the field's type.
    given: From Python, a value that is set as it is, in a 1-tuple.
  """

  key: str
  value: str
  given: tuple[Any, ...] = ()

  def __post_init__(self) -> None:
    brackets = re.findall(r'[][(){}]', self.value if self.value[:1] in '[({' else '')
    depths = itertools.accumulate(1 if x in '[({' else -1 for x in brackets)
    depth = max(len(re.findall(r'[.[]', self.key)), max(depths, default=0))
    errors.RequireAtMost(f'The depth of the override {self.key:.40}', depth, _DEEPEST)

  @classmethod
  def Parse(cls, assignment: str) -> 'Override':
    key, equals, value = assignment.partition('=')
    if not equals or not key.strip():
      raise errors.ConfigError(f'An override looks like KEY=VALUE; got {assignment!r}.')
    return cls(key.strip(), value.strip())

  def __str__(self) -> str:
    return f'{self.key}={self.value}'

  @property
  def is_attribute(self) -> bool:
    return self.key.isidentifier() and self.key.isupper()


def Collect(overrides: Mapping[str, Any] | Iterable[Any]) -> list[Override]:
  """Takes values by key, or `key=value` strings. Scalars are checked as flags are."""
  if not isinstance(overrides, Mapping):
    items = [overrides] if isinstance(overrides, str) else overrides
    return [o if isinstance(o, Override) else Override.Parse(o) for o in items]
  return [
    Override(key, str(value))
    if value is None or isinstance(value, str | int | float)
    else Override(key, text.Format(value), (value,))
    for key, value in overrides.items()
  ]


def FromLingvoText(lines: str, separators: str = '\n') -> list[Override]:
  """Parses `key : value` entries, as Lingvo's override flags hold them."""
  return [Override(*entry) for entry in text.Assignments(lines, separators)]


def SetAttributes(experiment: object, overrides: Iterable[Override]) -> None:
  """Applies those of `overrides` that name upper-case attributes."""
  known = [name for name in dir(experiment) if name.isupper()]
  for override in overrides:
    key = override.key
    if not override.is_attribute:
      continue
    if key not in known:
      raise errors.ConfigError(
        f'{type(experiment).__name__} has no attribute {key}.'
        + errors.Suggest(key, known, 30)
      )
    current = getattr(experiment, key)
    (value,) = override.given or [
      params_lib.ParseLike(override.value, key, current, current)
    ]
    setattr(experiment, key, value)


def SetFields(params: params_lib.Params, overrides: Iterable[Override]) -> None:
  """Applies those of `overrides` that are paths, so that no parent may undo them."""
  for override in overrides:
    if override.is_attribute:
      continue
    try:
      (value,) = override.given or [
        params_lib.ParseFor(params, override.key, override.value)
      ]
      params_lib.SetByFlag(params, override.key, value, str(override))
    except params_lib.UnknownKeyError as e:
      hint = '' if 'Did you mean' in str(e) else _Elsewhere(params, override.key)
      raise params_lib.UnknownKeyError(f'{e}{hint}') from None
  for path, field in params_lib.AllFields(params):
    field.path = path


def _Elsewhere(params: params_lib.Params, key: str) -> str:
  """Offers the field of the same name at another level."""
  name = key.rpartition('.')[2]
  same = [path for path, f in params_lib.AllFields(params) if f.name == name]
  near = difflib.get_close_matches(key, same, n=1, cutoff=0)
  return f' Did you mean {near[0]!r}?' if near else ''
