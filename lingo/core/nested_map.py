"""`NestedMap`, the container for weights, batches and results."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from lingo import errors
from lingo.config import paths

_DROPPED = object()


class NestedMap(dict[str, Any]):
  """A dict whose keys are also attributes.

  Traversal enters dicts, in the order of their keys, and lists. Tuples are leaves.

  >>> m = NestedMap(b=[1, 2], a=NestedMap(c=3))
  >>> m.Transform(lambda x: 10 * x).FlattenItems()
  [('a.c', 30), ('b[0]', 10), ('b[1]', 20)]
  """

  def __init__(self, /, *args: Any, **kwargs: Any) -> None:
    super().__init__(*args, **kwargs)
    for key in self:
      _CheckKey(key)

  def __setitem__(self, key: str, value: Any) -> None:
    _CheckKey(key)
    super().__setitem__(key, value)

  def __setattr__(self, name: str, value: Any) -> None:
    self[name] = value

  def __getattr__(self, name: str) -> Any:
    if name in self:
      return self[name]
    hint = '' if name.startswith('_') else errors.Suggest(name, self)
    raise AttributeError(f'This NestedMap has no key {name!r}.{hint}')

  def __delattr__(self, name: str) -> None:
    getattr(self, name)
    del self[name]

  def copy(self) -> 'NestedMap':
    return NestedMap(self)

  def __deepcopy__(self, memo: object) -> 'NestedMap':
    return self.DeepCopy()

  def DeepCopy(self) -> 'NestedMap':
    """Copies the structure and shares the leaves."""
    return self.Transform(lambda value: value)

  @staticmethod
  def FromNestedDict(x: Any) -> Any:
    return _Retype(x, NestedMap)

  def ToNestedDict(self) -> dict[str, Any]:
    return _Retype(self, dict)

  def GetItem(self, key: str) -> Any:
    """Returns the value at a path such as `a.b[0].c`."""
    node: Any = self
    for step in paths.Split(key):
      if not isinstance(node, dict | list):
        raise KeyError(key)
      node = node[step.key]  # type: ignore[index]
    return node

  def Get(self, key: str, default: Any = None) -> Any:
    try:
      return self.GetItem(key)
    except (LookupError, TypeError):
      return default

  def Has(self, key: str) -> bool:
    return self.Get(key, _DROPPED) is not _DROPPED

  def Set(self, key: str, value: Any) -> None:
    """Sets the value at a path, making containers on the way. Lists grow by one."""
    steps = paths.Split(key)
    node: Any = self
    for step, following in zip(steps, [*steps[1:], None], strict=True):
      if isinstance(node, list) and isinstance(step.key, int) and step.key <= len(node):
        absent = step.key == len(node)
        node.extend([None] * absent)
      elif isinstance(node, dict) and isinstance(step.key, str):
        absent = step.key not in node
      else:
        raise ValueError(f'Cannot set {key!r}: there is no place for {step.key!r}.')
      if following is None:
        node[step.key] = value
      elif absent:
        node[step.key] = [] if isinstance(following.key, int) else NestedMap()
      node = node[step.key]

  def Keys(self) -> list[str]:
    return [key for key, _ in self.FlattenItems()]

  def GetSlice(self, keys: Iterable[str]) -> 'NestedMap':
    sliced = NestedMap()
    for key in keys:
      sliced.Set(key, self.GetItem(key))
    return sliced

  def Update(self, other: 'NestedMap') -> 'NestedMap':
    for key, value in other.FlattenItems():
      self.Set(key, value)
    return self

  def Union(self, other: 'NestedMap') -> 'NestedMap':
    return self.DeepCopy().Update(other)

  def Flatten(self) -> list[Any]:
    return [value for _, value in self.FlattenItems()]

  def FlattenItems(self) -> list[tuple[str, Any]]:
    return list(_Items('', self))

  def Pack(self, lst: Sequence[Any]) -> 'NestedMap':
    """Returns this structure with the leaves `lst`."""
    count = len(self.Flatten())
    if len(lst) != count:
      raise ValueError(f'Cannot pack {len(lst)} values into {count} leaves.')
    values = iter(lst)
    return self.Transform(lambda _: next(values))

  def Transform(self, fn: Callable[[Any], Any]) -> 'NestedMap':
    return _Map('', self, lambda _, value: fn(value))

  def TransformWithKey(self, fn: Callable[[str, Any], Any]) -> 'NestedMap':
    return _Map('', self, fn)

  def Filter(self, fn: Callable[[Any], object]) -> 'NestedMap':
    return self.FilterKeyVal(lambda _, value: fn(value))

  def FilterKeyVal(self, fn: Callable[[str, Any], object]) -> 'NestedMap':
    """Keeps the leaves that `fn` accepts, and drops containers that this empties."""
    kept = _Map('', self, lambda key, value: value if fn(key, value) else _DROPPED)
    return NestedMap() if kept is _DROPPED else kept

  def IsCompatible(self, other: 'NestedMap') -> bool:
    return self.Keys() == other.Keys()

  def DebugString(self) -> str:
    items = self.FlattenItems()
    width = max((len(key) for key, _ in items), default=0)
    return '\n'.join(f'{key:{width}}    {value}' for key, value in items)


_RESERVED = frozenset(dir(NestedMap))


def _CheckKey(key: object) -> None:
  if not isinstance(key, str) or not key.isidentifier():
    raise ValueError(f'A NestedMap key must be an identifier; got {key!r}.')
  if key in _RESERVED:
    raise ValueError(f'{key!r} cannot be a NestedMap key: it is the name of a method.')


def _Retype(value: Any, mapping: type) -> Any:
  if isinstance(value, dict):
    return mapping({k: _Retype(v, mapping) for k, v in value.items()})
  if type(value) in (list, tuple):
    return type(value)(_Retype(v, mapping) for v in value)
  return value


def _Items(path: str, node: Any) -> Iterator[tuple[str, Any]]:
  if isinstance(node, dict):
    for key in sorted(node):
      yield from _Items(paths.Join(path, str(key)), node[key])
  elif isinstance(node, list):
    for i, item in enumerate(node):
      yield from _Items(f'{path}[{i}]', item)
  else:
    yield path, node


def _Map(path: str, node: Any, fn: Callable[[str, Any], Any]) -> Any:
  kept: Any
  if isinstance(node, dict):
    items = ((k, _Map(paths.Join(path, str(k)), node[k], fn)) for k in sorted(node))
    kept = type(node)({k: v for k, v in items if v is not _DROPPED})
  elif isinstance(node, list):
    mapped = (_Map(f'{path}[{i}]', v, fn) for i, v in enumerate(node))
    kept = [v for v in mapped if v is not _DROPPED]
  else:
    return fn(path, node)
  return _DROPPED if node and not kept else kept
