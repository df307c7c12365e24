"""The text form of config values, and its strict parser."""

import ast
import inspect
import math
import re
from collections.abc import Iterator
from typing import Any

from lingo import errors
from lingo.config import names

NONE_WORDS = ('None', 'NoneType')
_BOOLS = {'true': True, 'yes': True, 'on': True, '1': True}
_BOOLS |= {'false': False, 'no': False, 'off': False, '0': False}
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", re.DOTALL)


def Format(value: Any) -> str:
  """Returns `value` as Lingvo writes it."""
  if isinstance(value, str):
    quote = '"' if value.count("'") > value.count('"') else "'"
    return quote + value.replace('\\', '\\\\').replace(quote, '\\' + quote) + quote
  return str(_Plain(value))


def _Plain(value: Any) -> Any:
  if isinstance(value, bool | int | float | str | bytes):
    return value
  if isinstance(value, list):
    return [_Plain(v) for v in value]
  if isinstance(value, tuple):
    return tuple(_Plain(v) for v in value)
  if isinstance(value, dict):
    return {k: _Plain(value[k]) for k in sorted(value, key=str)}
  if names.NamedTypeOf(value):
    return value.name
  if inspect.isclass(value):
    return f'type/{value.__module__}/{value.__name__}'
  if hasattr(value, 'IterParams'):
    return _Plain(dict(value.IterParams()))
  if hasattr(value, 'tolist'):  # NumPy's scalars and arrays.
    return value.tolist()
  return type(value).__name__


def TypeName(value: Any) -> str:
  named = names.NamedTypeOf(value)
  if named:
    return named.kind
  return 'type' if inspect.isclass(value) else type(value).__name__


def Assignments(text: str, separators: str = '\n') -> Iterator[tuple[str, str]]:
  """Yields the key and value text of each `key : value` entry.

  An entry ends at one of `separators`, except inside quotes.
  """
  ends = re.escape(separators)
  key_pattern = re.compile(rf'\s*(?:#[^\n]*|([^:{ends}]*)(:?)[ \t]*)')
  rest_pattern = re.compile(rf'[^{ends}]*')
  nested_pattern = re.compile(rf'(?:{_QUOTED.pattern}|[^{ends}])*', re.DOTALL)
  position = 0
  while position < len(text):
    head = key_pattern.match(text, position)
    assert head
    quotes_count = text[head.end() : head.end() + 1] in ('"', "'", '[', '(', '{')
    value = (nested_pattern if quotes_count else rest_pattern).match(text, head.end())
    assert value
    position = value.end() + 1
    key = (head[1] or '').strip()
    if head[2]:
      yield key, value[0].strip()
    elif key:
      raise errors.ConfigError(f'Expected "key : value", but got {key!r}.')


def Parse(text: str, type_name: str) -> Any:
  """Parses `text` as the type that `TypeName` calls `type_name`.

  Raises:
    ValueError: with a phrase that says what was expected.
  """
  if type_name in names.NAMED_TYPES:
    try:
      return names.NAMED_TYPES[type_name].parse(text.removeprefix('tf.'))
    except (TypeError, ValueError):
      raise ValueError(f'the name of a {type_name}') from None
  if type_name not in _PARSERS:
    raise ValueError(f'a {type_name}, which has no text form')
  parse, expected = _PARSERS[type_name]
  try:
    return parse(text)
  except errors.ConfigError:
    raise
  except (
    ValueError,
    KeyError,
    SyntaxError,
    TypeError,
    OverflowError,
    RecursionError,
    MemoryError,
  ):
    raise ValueError(expected) from None


def _ParseInt(text: str) -> int:
  try:
    return int(text)
  except ValueError:
    if not float(text).is_integer():
      raise
    return int(float(text))


def _ParseFloat(text: str) -> float:
  if math.isnan(float(text)):
    raise ValueError(text)
  return float(text)


def _ParseString(text: str) -> str:
  if _QUOTED.fullmatch(text):
    return re.sub(r"""\\([\\'"])""", r'\1', text[1:-1])
  return text


def _ParseClass(text: str) -> type:
  module, _, name = text.removeprefix('type/').replace('/', '.').rpartition('.')
  found = names.Resolve(f'{module}:{name}')
  if not inspect.isclass(found):
    raise ValueError(text)
  return found


class _Infinity(ast.NodeTransformer):
  """Reads `inf`, which Python prints inside containers but has no literal for."""

  def visit_Name(self, node: ast.Name) -> ast.AST:
    return ast.Constant(float('inf')) if node.id == 'inf' else node


def _Literal(text: str) -> Any:
  def Restore(value: Any) -> Any:
    if isinstance(value, list | tuple):
      return type(value)(Restore(v) for v in value)
    if isinstance(value, dict):
      return {k: Restore(v) for k, v in value.items()}
    return None if value == 'NoneType' else value

  return Restore(
    ast.literal_eval(_Infinity().visit(ast.parse(text.strip(), mode='eval')))
  )


def _ParseSequence(text: str) -> list[Any]:
  value = _Literal(text)
  if not isinstance(value, list | tuple):
    raise ValueError(text)
  return list(value)


def _ParseDict(text: str) -> dict[Any, Any]:
  value = _Literal(text)
  if not isinstance(value, dict):
    raise ValueError(text)
  return value


def _Infer(text: str) -> Any:
  """Parses the value of a field whose type is unknown, because it holds None."""
  if text in NONE_WORDS:
    return None
  if text.lower() in ('true', 'false'):
    return _BOOLS[text.lower()]
  if text.lower() in _BOOLS and text.isalpha():
    raise ValueError(text)  # As a string, `no` would count as true.
  if text.startswith('type/'):
    return _ParseClass(text)
  if text[:1] in ('[', '(', '{'):
    return _Literal(text)
  for parse in (int, _ParseFloat):
    try:
      return parse(text)
    except ValueError:
      continue
  return _ParseString(text)


_PARSERS = {
  'bool': (lambda text: _BOOLS[text.lower()], 'True or False'),
  'int': (_ParseInt, 'a whole number'),
  'float': (_ParseFloat, 'a number'),
  'str': (_ParseString, 'a string'),
  'list': (_ParseSequence, "a list such as [1, 2] or ['a']"),
  'tuple': (lambda text: tuple(_ParseSequence(text)), 'a tuple such as (1, 2)'),
  'dict': (_ParseDict, "a dict such as {'a': 1}"),
  'type': (_ParseClass, 'a class such as type/module/Name'),
  'NoneType': (_Infer, 'True, False, None, a number, a list or a quoted string'),
}
