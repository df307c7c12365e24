"""`Params`, the closed and documented tree of values that describes an experiment."""

import contextlib
import copy
import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

from lingo import errors
from lingo.config import fields, names, paths, text

_NAME = re.compile(r'[a-z_][a-z0-9_]*')
_TYPES_SEPARATOR = '\n\n\n'


class UnknownKeyError(errors.UserError, AttributeError):
  """A key that is not defined, or is defined twice."""


class Params:
  """A set of named values. Only keys that were defined can be read or set.

  >>> p = Params()
  >>> p.Define('width', 8, 'Width of the model.')
  >>> p.Set(width=16).ToText()
  'width : 16\\n'
  """

  _fields: dict[str, fields.Field]
  _frozen: bool

  def __init__(self) -> None:
    self.__dict__.update(_fields={}, _frozen=False)

  def Define(self, name: str, default_value: Any, description: str) -> None:
    self._CheckMutable()
    if not _NAME.fullmatch(name):
      raise errors.ConfigError(f'The key {name!r} does not match {_NAME.pattern}.')
    origin = fields.Origin.OfCaller(default_value)._replace(builder=None)
    # A user's class may have had the key before lingo's base class gained it.
    if (old := self._fields.get(name)) and (
      origin.is_built_in or not old.history[0].is_built_in
    ):
      raise UnknownKeyError(f'The key {name!r} is already defined.')
    self._fields[name] = fields.Field(name, default_value, description, (origin,))

  def __getattr__(self, name: str) -> Any:
    if name.startswith('__') or '_fields' not in self.__dict__:
      raise AttributeError(name)
    return self._Field(name).value

  def __setattr__(self, name: str, value: Any) -> None:
    self._Assign(name, fields.Origin.OfCaller(value))

  def __contains__(self, name: str) -> bool:
    return name in self._fields

  def __len__(self) -> int:
    return len(self._fields)

  def __bool__(self) -> bool:
    return True

  def __dir__(self) -> list[str]:
    return self.GetKeys()

  def __eq__(self, other: object) -> bool:
    return (
      isinstance(other, Params)
      and self._fields.keys() == other._fields.keys()
      and all(_Same(f.value, other._fields[k].value) for k, f in self._fields.items())
    )

  def __repr__(self) -> str:
    return self.ToText()

  def __deepcopy__(self, memo: object) -> Self:
    return self.Copy()

  def Get(self, name: str) -> Any:
    """Returns the value at a path such as `a.b[0].c`."""
    return _Descend(self, paths.Split(name), name)

  def Set(self, /, **kwargs: Any) -> Self:
    """Sets values by key or path."""
    self._CheckMutable()
    for path, value in kwargs.items():
      self._AssignPath(path, fields.Origin.OfCaller(value))
    return self

  def Delete(self, *keys: str) -> Self:
    self._CheckMutable()
    for path in keys:
      *steps, last = paths.Split(path)
      owner = _Descend(self, steps, path)
      owner._CheckMutable()
      del owner._fields[owner._Field(last.key, path).name]
    return self

  def Copy(self) -> Self:
    """Returns a deep copy, which is never frozen."""
    other = object.__new__(type(self))
    copied = {
      name: fields.Field(
        name, _CopyValue(f.value), f.help, f.history, f.path, f.formerly
      )
      for name, f in self._fields.items()
    }
    other.__dict__.update(_fields=copied, _frozen=False)
    return other

  def Freeze(self) -> None:
    self.__dict__['_frozen'] = True

  def IsImmutable(self) -> bool:
    return self._frozen

  def IterParams(self) -> Iterator[tuple[str, Any]]:
    return ((name, f.value) for name, f in self._fields.items())

  def GetKeys(self) -> list[str]:
    return sorted(self._fields)

  def ParamIsSet(self, key: str) -> bool:
    """Whether the value at `key` is not None, nor any on the way to it."""
    steps = paths.Split(key)
    return all(
      _Descend(self, steps[: n + 1], key) is not None for n in range(len(steps))
    )

  def MergeCommonKeysFrom(self, other: 'Params') -> Self:
    CopyFieldsTo(other, self, ignore_unknown_keys=True)
    return self

  def Visit(
    self,
    visit_fn: Callable[[str, Any], object],
    enter_fn: Callable[[str, Any], bool] | None = None,
    exit_fn: Callable[[str, Any], object] | None = None,
  ) -> None:
    """Calls `visit_fn(path, value)` on each leaf.

    A nested value for which `enter_fn` returns False counts as a leaf. `exit_fn` is
    called after a nested value's contents.
    """

    def Walk(path: str, value: Any) -> None:
      children = Children(path, value)
      if children is None or (enter_fn and not enter_fn(path, value)):
        visit_fn(path, value)
        return
      for child in children:
        Walk(*child)
      if exit_fn:
        exit_fn(path, value)

    Walk('', self)

  def ToText(self, include_types: bool = False, separator: str = ':') -> Any:
    """Returns sorted `key : value` lines, and with `include_types` each key's type."""
    leaves = Leaves(self)
    lines = ''.join(f'{k} {separator} {text.Format(v)}\n' for k, v in leaves.items())
    if include_types:
      return lines, {k: text.TypeName(v) for k, v in leaves.items()}
    return lines

  def ToTextWithTypes(self) -> str:
    lines, types = self.ToText(include_types=True)
    return lines + _TYPES_SEPARATOR + ''.join(f'{k} : {t}\n' for k, t in types.items())

  def FromText(
    self, lines: str, type_overrides: Mapping[str, str] | None = None
  ) -> Self:
    """Sets values from `key : value` lines, each parsed as its field's type."""
    for path, value_text in text.Assignments(lines):
      self.Set(
        **{path: ParseFor(self, path, value_text, (type_overrides or {}).get(path))}
      )
    return self

  def FromTextWithTypes(self, lines: str) -> Self:
    values, _, types = lines.rpartition(_TYPES_SEPARATOR)
    return self.FromText(values, dict(text.Assignments(types)))

  def TextDiff(self, other: 'Params') -> str:
    """Returns the lines that differ: `<` for this config's, `>` for the other's."""
    return ''.join(
      f'{sign} {key} : {value}\n'
      for key, pair in Diff(self, other).items()
      for sign, value in zip('<>', pair, strict=True)
      if value is not None
    )

  def _CheckMutable(self) -> None:
    if self._frozen:
      raise TypeError('These Params are frozen. Change a Copy() instead.')

  def _Field(self, name: str, path: str = '') -> fields.Field:
    if name not in self._fields:
      where = f' in {path!r}' if path not in ('', name) else ''
      cls = self._fields['cls'].value if 'cls' in self._fields else None
      owner = f' for {cls.__name__}' if cls else ''
      raise UnknownKeyError(
        f'Unknown key {name!r}{where}{owner}.{errors.Suggest(name, self._fields)}'
      )
    return self._fields[name]

  def _Assign(self, name: str, origin: fields.Origin, path: str = '') -> None:
    self._CheckMutable()
    field = self._Field(name, path)
    if origin.builder and not _Same(field.value, origin.value):
      kept = {f.flag for _, f in AllFields(origin.value)}
      for lost in (field, *(f for _, f in AllFields(field.value))):
        if lost.flag and lost.flag not in kept:
          raise fields.OverwriteError(lost, origin)
    field.value = origin.value
    field.history += (origin,)

  def _AssignPath(self, path: str, origin: fields.Origin) -> None:
    *steps, last = paths.Split(path)
    owner = _Descend(self, steps, path)
    if isinstance(owner, Params) and not last.bracketed:
      owner._Assign(str(last.key), origin, path)
      return
    if isinstance(owner, list):
      _Descend(owner, [last], path)
    elif not isinstance(owner, dict):
      raise UnknownKeyError(f'Cannot set {path!r} inside {text.Format(owner)}.')
    owner[last.key] = origin.value


class InstantiableParams(Params):
  """`Params` with the class, `cls`, that they configure."""

  def __init__(self, cls: type | None = None) -> None:
    super().__init__()
    self.Define('cls', cls, 'The class that these Params configure.')

  def Instantiate(self, **kwargs: Any) -> Any:
    token = fields.BUILDER.set(fields.Builder(self.cls.__name__, self._fields))
    try:
      return self.cls(self, **kwargs)
    finally:
      fields.BUILDER.reset(token)


def CopyFieldsTo(
  from_p: Params,
  to_p: Params,
  skip: Sequence[str] | None = None,
  ignore_unknown_keys: bool = False,
) -> Params:
  """Copies every field but `cls` and those in `skip`, and returns `to_p`."""
  skipped = {'cls', *([skip] if isinstance(skip, str) else skip or ())}
  for name, value in from_p.IterParams():
    if name not in skipped and (name in to_p or not ignore_unknown_keys):
      setattr(to_p, name, _CopyValue(value))
  return to_p


def Children(path: str, value: Any) -> list[tuple[str, Any]] | None:
  """Returns the paths and values that `value` expands to, or None for a leaf."""
  if isinstance(value, Params):
    return [(paths.Join(path, k), v) for k, v in value.IterParams()]
  if isinstance(value, list | tuple):
    if all(isinstance(v, Params) for v in value):
      return [(f'{path}[{i}]', v) for i, v in enumerate(value)]
    if all(_IsNamedParams(v) for v in value):
      return [(f'{path}[{k}]', v) for k, v in value]
  if isinstance(value, dict) and {isinstance(v, Params) for v in value.values()} == {
    True
  }:
    return [(f'{path}[{k!r}]', v) for k, v in value.items()]
  return None


def Leaves(params: Params) -> dict[str, Any]:
  """Returns every leaf by its path, in the order of the text form."""
  leaves: dict[str, Any] = {}
  params.Visit(leaves.__setitem__)
  return dict(sorted(leaves.items()))


def AllFields(value: Any, path: str = '') -> Iterator[tuple[str, fields.Field]]:
  """Yields the path and record of every field at any depth."""
  if isinstance(value, Params):
    yield from ((paths.Join(path, k), f) for k, f in value._fields.items())
  for child_path, child in Children(path, value) or ():
    yield from AllFields(child, child_path)


def FieldsOf(params: Params) -> Mapping[str, fields.Field]:
  return params._fields


def Diff(a: Params, b: Params) -> dict[str, tuple[str | None, str | None]]:
  """Returns both texts of each leaf that differs; None where one lacks the key."""
  left, right = ({k: text.Format(v) for k, v in Leaves(p).items()} for p in (a, b))
  pairs = {k: (left.get(k), right.get(k)) for k in sorted(left.keys() | right.keys())}
  return {k: pair for k, pair in pairs.items() if pair[0] != pair[1]}


def Formerly(params: Params, name: str, value: Any) -> None:
  """Says that runs stored before the field `name` existed behaved as with `value`."""
  params._Field(name).formerly = (value,)


def SetByFlag(params: Params, path: str, value: Any, flag: str) -> None:
  params._AssignPath(path, fields.Origin(value, flag=flag))


def ParseFor(
  params: Params, path: str, value_text: str, type_name: str | None = None
) -> Any:
  """Parses `value_text` as the type of the field at `path`."""
  *steps, last = paths.Split(path)
  owner = _Descend(params, steps, path)
  current = default = _Descend(owner, [last], path)
  if isinstance(owner, Params):
    default = owner._Field(str(last.key)).default
  if value_text == text.Format(current) and type_name in (None, text.TypeName(current)):
    return (
      current  # Also for a value whose text cannot be parsed, such as a function's.
    )
  if isinstance(current, str) and type_name is None and value_text.startswith('['):
    with contextlib.suppress(ValueError):  # A pattern, say, may be one or a list.
      return text.Parse(value_text, 'list')
  return ParseLike(value_text, path, current, default, type_name)


def ParseLike(
  value_text: str, path: str, current: Any, default: Any, type_name: str | None = None
) -> Any:
  """Parses the new value of a field, given its `current` and `default` values."""
  holds_params = isinstance(current, Params)
  if value_text in text.NONE_WORDS and (default is None or holds_params):
    return None
  if holds_params or (current is None and value_text in names.CONFIGURABLE):
    return names.FindConfigurable(value_text, path).Params()
  is_switch = default is None and value_text in ('True', 'False')  # Beside some words.
  like = default if current is None or (is_switch and type(current) is str) else current
  if type(like) is int and isinstance(default, float):
    like = default
  if like is None and path.endswith('dtype') and 'dtype' in names.NAMED_TYPES:
    type_name = type_name or 'dtype'
  try:
    return text.Parse(value_text, type_name or text.TypeName(like))
  except errors.ConfigError:
    raise
  except ValueError as e:
    raise errors.ConfigError(f'{path} takes {e}, but got {value_text!r}.') from None


def _IsNamedParams(value: Any) -> bool:
  return (
    isinstance(value, list | tuple)
    and len(value) == 2
    and isinstance(value[0], str)
    and isinstance(value[1], Params)
  )


def _Descend(node: Any, steps: Sequence[paths.Step], path: str) -> Any:
  for key, _ in steps:
    if isinstance(node, Params):
      node = node._Field(str(key), path).value
      continue
    if isinstance(node, list | tuple) and isinstance(key, str):
      node = dict(node) if all(map(_IsNamedParams, node)) else node
    try:
      container: Any = node if isinstance(node, list | tuple | dict) else ()
      node = container[key]
    except (IndexError, KeyError, TypeError):
      held = f'{len(node)} items' if isinstance(node, list) else text.Format(node)
      raise UnknownKeyError(f'There is no {key!r} in {path!r}: found {held}.') from None
  return node


def _CopyValue(value: Any) -> Any:
  if value is None or isinstance(value, str | int | float):
    return value
  if isinstance(value, Params):
    return value.Copy()
  if type(value) in (list, tuple):
    return type(value)(map(_CopyValue, value))
  if type(value) is dict:
    return {k: _CopyValue(v) for k, v in value.items()}
  if inspect.isroutine(value) or names.NamedTypeOf(value):
    return value
  return copy.deepcopy(value)


def _Same(a: Any, b: Any) -> bool:
  if a is None or b is None or bool(names.NamedTypeOf(a)) != bool(names.NamedTypeOf(b)):
    return a is b
  same = a == b
  return bool(same.all() if hasattr(same, 'all') else same)
