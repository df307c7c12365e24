"""Finds parallel text in a user's folder, and the two columns of a table."""

import contextlib
import itertools
import os
import re
from collections.abc import Sequence
from typing import Any

from lingo import config, data, errors, text
from lingo.data import patterns, splits

_HEAD = 100
_DELIMITED = '.tsv', '.csv', '.txt'
# For each code: the English name, the language's own, and its three-letter codes.
_LANGUAGES = {
  'ar': 'arabic العربية ara', 'bn': 'bengali বাংলা ben', 'cs': 'czech čeština ces cze',
  'da': 'danish dansk dan', 'de': 'german deutsch deu ger',
  'el': 'greek ελληνικά ell gre', 'en': 'english eng', 'es': 'spanish español spa',
  'fa': 'persian فارسی fas', 'fi': 'finnish suomi fin', 'fr': 'french français fra fre',
  'he': 'hebrew עברית heb', 'hi': 'hindi हिन्दी hin', 'hu': 'hungarian magyar hun',
  'id': 'indonesian indonesia ind', 'it': 'italian italiano ita',
  'ja': 'japanese 日本語 jpn', 'ko': 'korean 한국어 kor', 'nl': 'dutch nederlands nld',
  'no': 'norwegian norsk nor', 'pl': 'polish polski pol',
  'pt': 'portuguese português por', 'ro': 'romanian română ron',
  'ru': 'russian русский rus', 'sv': 'swedish svenska swe',
  'sw': 'swahili kiswahili swa', 'th': 'thai ไทย tha', 'tr': 'turkish türkçe tur',
  'uk': 'ukrainian українська ukr', 'vi': 'vietnamese vie', 'zh': 'chinese 中文 zho',
}  # fmt: skip
_LANGUAGE_WORDS = {
  w for code, names in _LANGUAGES.items() for w in [code, *names.split()]
}
_COLUMN_WORDS = _LANGUAGE_WORDS | {
  'source', 'target', 'src', 'tgt', 'trg', 'text', 'sentence', 'sentences', 'words',
  'translation', 'original', 'input', 'output', 'reference', 'lang', 'language',
}  # fmt: skip


def FindParallelText(
  datadir: str | None,
  split: str,
  source: str,
  target: str,
  columns: str = '',
  encoding: str = 'utf-8',
  json_lines: bool = False,
) -> config.InstantiableParams | None:
  """Returns a data source for a split: `train.en` with `train.de`, or any table.

  Args:
    datadir: The folder.
    split: Which data set.
    source: The code of the source language.
    target: That of the target language.
    columns: A table's source and target columns: 'English,Deutsch', or '1,2' if it has
      no header. By default a header names the two languages, or `source` and `target`;
      with none, the source is the first of two columns.
    encoding: Of text that has no byte-order mark.
    json_lines: Whether JSON Lines ranks with those, and not among the other formats.
  """
  chosen = [name.strip() for name in columns.split(',')] if columns else []
  if columns and not len(chosen) == len(set(filter(None, chosen))) == 2:
    raise errors.ConfigError(
      f'COLUMNS is the source and the target, with a comma between, not {columns!r}.'
    )

  def Source(found: list[str]) -> config.InstantiableParams:
    return _Source(datadir, found, source, target, chosen, encoding)

  endings: list[splits.Ending] = [(f'.{source}', f'.{target}'), '.tsv', '.csv']
  endings += ['.jsonl'] * json_lines
  others: list[splits.Ending] = [
    (f'.{source}.txt', f'.{target}.txt'),
    *data.TableEndings(),
    '.txt',
  ]
  return splits.FindSplit(datadir, split, endings, Source, True, encoding, others)


def _Source(
  datadir: str | None,
  found: list[str],
  source: str,
  target: str,
  chosen: list[str],
  encoding: str,
) -> config.InstantiableParams:
  pattern = '|'.join(map(patterns.Literal, found))
  p = data.SimpleDataSource.Params().Set(file_pattern=pattern)
  if len(found) > 1 or not datadir:
    return p
  if (ending := patterns.Ending(found[0])) == '.txt':
    p.file_type = 'tsv'
  if chosen and all(map(str.isdecimal, chosen)):
    return p.Set(columns=[f'#{n}' for n in chosen], has_header=False)
  if chosen:
    return p.Set(columns=chosen)
  path = os.path.join(datadir, found[0])
  if ending not in _DELIMITED:
    record = splits.FirstRecord(p.Copy().Set(encoding=encoding), datadir)
    return p.Set(columns=_FindKeys(record, source, target) or [source, target])
  if (rows := _Head(path, encoding)) is None:  # The reader says what is wrong.
    return p.Set(columns=[source, target])
  if not (names := _FindHeader(rows, source, target)):
    _RefuseDoubt(path, rows, source, target)
  return p.Set(columns=names, has_header=bool(names))


def SourceLike(old: config.Params | None, path: str) -> config.InstantiableParams:
  """Returns a source for a table, or for either of two files, in the languages of `old`."""
  sides = patterns.Split(str(getattr(old, 'file_pattern', '')), '|')
  columns = [
    x.removeprefix('#').removeprefix('translation.')
    for x in getattr(old, 'columns', None) or ()
  ]
  names = [patterns.Ending(x)[1:] for x in sides] if len(sides) == 2 else columns
  is_named = len(names) == 2 and not names[0].isdecimal()
  source, target = names if is_named else ('source', 'target')
  folder, name = os.path.split(path)
  found, ending = [name], patterns.Ending(name)
  if ending[1:] in (source, target):
    stem = name[: name.lower().rindex(ending)]
    found = [splits.Present(folder, f'{stem}.{side}') for side in (source, target)]
  elif ending not in data.TableEndings():
    raise errors.ConfigError(
      f'{path} must be a table of pairs, or one of two files that end in .{source} and '
      f'.{target}. For sentences with no references, use `lingo predict`.'
    )
  encoding = getattr(old, 'encoding', 'utf-8')
  p = _Source(folder, found, source, target, [] if is_named else columns, encoding)
  return p.Set(encoding=encoding)


def _Head(path: str, encoding: str) -> list[list[str]] | None:
  """Returns the first rows, roughly split. A later override may set the encoding."""
  for name in encoding, 'latin-1':
    with contextlib.suppress(errors.DataError):
      lines = list(
        itertools.islice(filter(str.strip, text.ReadLines(path, name)), _HEAD)
      )
      separator = '\t' if all('\t' in line for line in lines[-3:]) else '[\t,;|]'
      return [[c.strip(' "') for c in re.split(separator, line)] for line in lines]
  return None


def _Words(cell: str) -> list[str]:
  return [word for word in re.split(r'[\s\d_/().-]+', cell.lower()) if word]


def _FindHeader(
  rows: Sequence[list[str]], source: str, target: str
) -> list[str] | None:
  """Returns the names of the source and target columns, if some row has both."""
  spellings = [[c, *_LANGUAGES.get(c.lower(), '').split()] for c in (source, target)]
  folded = [{cell.lower() for cell in row} for row in rows]
  for names in *itertools.product(*spellings), ('source', 'target'), ('src', 'tgt'):
    if any({name.lower() for name in names} <= row for row in folded):
      return list(names)
  return None


def _FindKeys(record: dict[str, Any], source: str, target: str) -> list[str] | None:
  """Also looks inside a struct, such as the `translation` of Hugging Face's data sets."""
  structs = {f'{k}.': x for k, x in record.items() if isinstance(x, dict)}
  for prefix, keys in ({'': record} | structs).items():
    if names := _FindHeader([list(keys)], source, target):
      return [prefix + name for name in names]
  return None


def _RefuseDoubt(
  path: str, rows: Sequence[list[str]], source: str, target: str
) -> None:
  """Stops at a first row that may be a header, though it does not say which is which."""
  rows = [cells for row in rows if len(cells := [*filter(None, row)]) > 1]
  if not rows:
    return
  first, *rest = rows
  is_named = [bool(w := _Words(cell)) and set(w) <= _COLUMN_WORDS for cell in first]
  stands_out = (
    len(rest) >= 3
    and all(re.fullmatch(r'[\w-]+', cell) for cell in first)
    and sum(' ' in ''.join(row) for row in rest) >= 0.9 * len(rest)
  )
  has_language = any(len(c) > 3 and c.lower() in _LANGUAGE_WORDS for c in first)
  if sum(is_named) > 1 or stands_out or has_language:
    raise errors.DataError(
      f'{path}: the first row, {first}, may be a header, but does not name {source!r} '
      f'and {target!r}. Which column is the source? Give it and then the target, by '
      'name: --set COLUMNS=NAME,NAME. If the row is data, give numbers: --set COLUMNS=1,2'
    )
