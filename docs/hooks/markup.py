"""Markdown that shows docstrings, help and values as the text that they are."""

import inspect
import re
import textwrap
from collections.abc import Iterable, Sequence

_SECTION = re.compile(r'(Args|Attributes|Returns|Yields|Raises):(?:\n|$)')
_CODE = re.compile(r'>>> |python -m |\w+ = \w+\(|\s')


def _Escaped(text: str) -> str:
  return re.sub(r'[\\`*_\[\]{}<>&|#~]|^[-+:]', lambda m: f'&#{ord(m[0])};', text)


def Code(text: str) -> str:
  return f'<code>{_Escaped(" ".join(text.splitlines()))}</code>'


def Text(text: str) -> str:
  """One line, in which backticks mark code and nothing else is markup."""
  parts = re.split(r'`([^`]+)`', ' '.join(text.split()))
  return ''.join((Code if i % 2 else _Escaped)(part) for i, part in enumerate(parts))


def Fenced(code: str, language: str = 'text') -> str:
  fence = '`' * max(3, 1 + max(map(len, re.findall('`+', code)), default=0))
  return f'{fence}{language}\n{code}\n{fence}'


def Docstring(text: str | None) -> str:
  """Paragraphs, examples, and sections such as `Args:` as lists."""
  blocks = []
  for block in re.split(r'\n\n+', inspect.cleandoc(text or '')):
    if section := _SECTION.match(block):
      body = textwrap.dedent(block[section.end() :])
      items = (re.sub(r'^([*\w]+):', r'`\1`:', x) for x in re.split(r'\n(?=\S)', body))
      blocks += [f'*{section[1]}*', '\n'.join(f'- {Text(x)}' for x in items if x)]
    elif _CODE.match(block):
      blocks.append(Fenced(textwrap.dedent(block)))
    else:
      blocks.append(Text(block))
  return Join(blocks)


def Table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
  """Its cells are Markdown. Empty columns are left out, and so is a table of no rows."""
  columns = [c for c in zip(header, *rows, strict=True) if any(c[1:])]
  lines = zip(*([name, '---', *cells] for name, *cells in columns), strict=True)
  return '\n'.join(f'| {" | ".join(line)} |' for line in lines)


def Heading(level: int, text: str, anchor: str) -> str:
  return f'{"#" * level} {_Escaped(text)} {{#{anchor}}}'


def Join(blocks: Iterable[str]) -> str:
  return '\n\n'.join(filter(None, blocks))
