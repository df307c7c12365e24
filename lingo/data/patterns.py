"""The syntax of file patterns: `type:glob|glob,glob`."""

import glob
import os
import re
from collections.abc import Sequence

from lingo import errors
from lingo.data import formats
from lingo.text import lines

_SYNTAX = re.compile(r'[,|]|:(?!//)|^[\s~]|\s$')
_WILDCARD = re.compile(r'(\*\*/|\*+|\?|\[!?.[^]]*\])')


def Literal(path: str) -> str:
  """Returns a pattern for exactly this existing file, whatever its name holds."""
  # Otherwise the name serves as it is, since a file of that very name wins.
  return _SYNTAX.sub(r'[\g<0>]', glob.escape(path)) if _SYNTAX.search(path) else path


def Plain(name: str) -> str:
  """Returns a name without the ending of its compression."""
  stem, ending = os.path.splitext(name)
  return stem if ending.lower() in lines.COMPRESSED else name


def Ending(name: str) -> str:
  """Such as '.txt', whether compressed or not."""
  return os.path.splitext(Plain(name).lower())[1]


def Split(pattern: str, separator: str) -> list[str]:
  """Splits at each comma or bar that does not stand alone in brackets."""
  return re.split(rf'(?<!\[)[{separator}]|[{separator}](?!\])', pattern)


def SplitType(pattern: str) -> tuple[str, str]:
  """Splits Lingvo's `type:glob`. The type is '' when there is none."""
  file_type, colon, rest = pattern.partition(':')
  return (file_type, rest) if colon and file_type in formats.KNOWN else ('', pattern)


def Pair(globs: Sequence[str], sides: Sequence[list[str]]) -> list[tuple[str, ...]]:
  """Groups the files that each glob has matched, by what its wildcards stood for."""
  if all(len(names) == 1 for names in sides):
    return list(zip(*sides, strict=True))
  keyed = [
    {_Matched(pattern, name): name for name in names}
    for pattern, names in zip(globs, sides, strict=True)
  ]
  shared = set.intersection(*map(set, keyed))
  if lone := [name for side in keyed for k, name in side.items() if k not in shared]:
    raise errors.DataError(
      f'{"|".join(globs)!r}: files are paired by what the wildcards match, and these '
      f'have no partner: {errors.Listed(lone)}. Rename them, or list the pairs, as in '
      "'a.en|a.de,b.en|b.de'."
    )
  return [tuple(side[key] for side in keyed) for key in keyed[0]]


def _Matched(pattern: str, name: str) -> tuple[str, ...]:
  regex = ''
  for i, part in enumerate(_WILDCARD.split(re.sub('/+', '/', pattern))):
    if i % 2 == 0:
      regex += re.escape(part)
    elif part[0] == '*':
      regex += '(.*)' if part.startswith('**') else '([^/]*)'
    else:  # One character in brackets is an escape, not a wildcard.
      regex += '.' if len(part) == 3 else '(.)'
  match = re.fullmatch(regex, re.sub('/+', '/', name), re.DOTALL)
  return match.groups() if match else (name,)
