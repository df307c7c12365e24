"""A page for each public package: its classes with their fields, and its functions."""

import inspect
import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import markup
import surface
from lingo import config
from lingo.config import names, params
from markup import Code, Docstring, Heading, Table, Text

_COMPAT = 'lingo.compat'


def _Page(name: str) -> str:
  """Lingvo's modules are many and short, so they share one."""
  return _COMPAT if name.startswith(_COMPAT) else name.rpartition('.')[0]


def Address(name: str) -> str:
  return f'{_Page(name)}.md#{name}'


def Value(value: Any) -> str:
  is_plain = value is None or repr(value) == '<factory>'
  return repr(value) if is_plain else surface.Value(value)


def Fields(p: config.Params, prefix: str = '') -> dict[str, tuple[Any, str]]:
  """The value and help of each field, and of those in groups such as `train`."""
  found = {}
  for name, field in params.FieldsOf(p).items():
    if name != 'cls':
      found[prefix + name] = field.value, field.help
    if type(field.value) is config.Params:
      found |= Fields(field.value, f'{prefix}{name}.')
  return found


def _Signature(name: str, function: Any, is_method: bool = False) -> str:
  def Type(annotation: Any) -> str:
    written = inspect.formatannotation(annotation)
    return re.sub(r"\b(?:\w+\.)+(?=\w)|ForwardRef\('|'\)|'", '', written)

  class Shown(str):
    __repr__ = str.__str__

  signature = inspect.signature(function)
  empty = signature.empty
  parameters = [
    p.replace(
      annotation=empty if p.annotation is empty else Shown(Type(p.annotation)),
      default=empty if p.default is empty else Shown(Value(p.default)),
    )
    for p in signature.parameters.values()
    if not (is_method and p.name == 'self')
  ]
  result = signature.return_annotation
  result = empty if result in (empty, None) else Shown(Type(result))
  return f'{name}{signature.replace(parameters=parameters, return_annotation=result)}'


class Api:
  """All public names. One that has several is described under the first of its homes."""

  def __init__(self) -> None:
    self._packages = surface.Packages()
    self._hooks = surface.Hooks() - {'__init__'}
    self.homes: dict[int, str] = {}
    for package in sorted(
      self._packages, key=lambda p: (_COMPAT in p.__name__, p.__name__ == 'lingo')
    ):
      for name in package.__all__:
        if callable(thing := getattr(package, name)):
          self.homes.setdefault(id(thing), f'{package.__name__}.{name}')

  def Link(self, thing: Any) -> str:
    """Names a class or function, with a link if it is public."""
    home = self.homes.get(id(thing))
    return (
      f'[{Code(thing.__name__)}]({Address(home)})' if home else Code(thing.__name__)
    )

  def Pages(self) -> dict[str, str]:
    """By the name of the package."""
    pages: dict[str, list[str]] = {}
    for package in filter(lambda p: p.__all__, self._packages):
      name = package.__name__
      page = _Page(f'{name}.')
      blocks = pages.setdefault(page, [f'# {page}'])
      if page == _COMPAT:
        blocks.append(Heading(2, name.removeprefix(f'{page}.'), name))
      blocks += self._Package(package, 3 if page == _COMPAT else 2)
    last = sorted(pages, key=lambda page: (page == _COMPAT, '.tasks.' in page, page))
    return {page: markup.Join(pages[page]) for page in last}

  def _Package(self, package: ModuleType, level: int) -> Iterator[str]:
    yield Docstring(package.__doc__)
    for name in sorted(package.__all__, key=str.lower):
      thing, full = getattr(package, name), f'{package.__name__}.{name}'
      home = self.homes.get(id(thing), full)
      yield Heading(level, name, full)
      if home != full:
        yield f'The same as [{Code(home)}]({Address(home)}).'
      elif inspect.ismodule(thing):
        yield from self._Module(thing)
      elif not callable(thing):
        is_short = isinstance(thing, tuple | str | int | float)
        yield Code(repr(thing)) if is_short else f'A {Code(type(thing).__name__)}.'
      elif not names.IsBuiltIn(getattr(thing, '__module__', None) or ''):
        yield f'The same as in {Code(thing.__module__.partition(".")[0])}.'
      elif inspect.isclass(thing):
        yield from self._Class(name, thing)
      else:
        yield markup.Fenced(_Signature(name, thing), 'python')
        yield Docstring(thing.__doc__)

  def _Module(self, module: ModuleType) -> Iterator[str]:
    if not names.IsBuiltIn(module.__name__):
      yield f'The module {Code(module.__name__)}.'
      return
    yield Docstring(module.__doc__)
    for name, member in vars(module).items():
      is_own = getattr(member, '__module__', None) == module.__name__
      if is_own and inspect.isfunction(member) and not name.startswith('_'):
        yield _Member(_Signature(name, member), member.__doc__)

  def _Class(self, name: str, cls: type) -> Iterator[str]:
    bases = [base for base in cls.__mro__[1:] if id(base) in self.homes]
    is_configurable = issubclass(cls, config.Configurable)
    makers = (getattr(cls, maker) for maker in ('__init__', '__new__'))
    maker = next(filter(inspect.isfunction, makers), None)
    if maker and not is_configurable:
      yield markup.Fenced(_Signature(name, cls), 'python')
    if not (cls.__doc__ or '').startswith(f'{cls.__name__}('):  # Python made that up.
      yield Docstring(cls.__doc__)
    nearest = [b for b in bases if not any(b in other.__mro__[1:] for other in bases)]
    if nearest:
      yield f'It inherits from {" and ".join(map(self.Link, nearest))}.'
    if is_configurable:
      yield from self._Fields(cls, nearest)
    inherited = {member for base in bases for member in dir(base)}
    seen = {'Params'}
    for definer in cls.__mro__:
      if definer in bases or not names.IsBuiltIn(definer.__module__):
        continue
      for key, member in vars(definer).items():
        is_public = not key.startswith('_') or key in self._hooks
        member = member if hasattr(member, '__set_name__') else getattr(cls, key, None)
        is_routine = inspect.isfunction(member) or inspect.ismethod(member)
        if (
          key in seen
          or not is_public
          or not (is_routine or hasattr(member, '__set_name__'))
        ):
          continue
        seen.add(key)
        if key not in inherited or member.__doc__ or key == 'FProp':
          yield _Member(
            _Signature(key, member, True) if is_routine else key, member.__doc__
          )

  def _Fields(self, cls: Any, bases: list[Any]) -> Iterator[str]:
    def Rows(owner: Any) -> dict[str, tuple[str, str, str]]:
      return {
        name: (Code(name), self._Default(value), Text(description))
        for name, (value, description) in Fields(owner.Params()).items()
      }

    own = Rows(cls)
    theirs = {}
    for base in reversed(bases):
      theirs |= Rows(base) if issubclass(base, config.Configurable) else {}
    new = (row for name, row in own.items() if theirs.get(name) != row)
    yield Table(['Field', 'Default', 'Meaning'], new)
    if lacking := [Code(name) for name in theirs if name not in own]:
      yield f'It lacks {", ".join(lacking)}.'

  def _Default(self, value: Any) -> str:
    if isinstance(value, config.Params):
      return self.Link(value.cls) if 'cls' in value else ''
    return Code(Value(value))


def _Member(signature: str, docstring: str | None) -> str:
  name, bracket, rest = signature.partition('(')
  head = f'**{Code(name)}**{Code(bracket + rest) if bracket else ""}\n{{.member}}'
  body = Docstring(docstring)
  return f'{head}\n\n<div class="about" markdown>\n\n{body}\n\n</div>' if body else head
