"""CoNLL files: a word on each line, and a blank line after each sentence."""

import itertools
from collections.abc import Iterator
from typing import Any

from lingo import errors
from lingo.data import formats, tally
from lingo.text import lines

ENDINGS = '.conll', '.conllu', '.iob', '.bio'
_CONLLU = 'id tokens lemmas upos xpos feats head deprel deps misc'.split()  # noqa: SIM905


def Read(path: str, options: formats.ReadOptions) -> Iterator[tuple[int, Any]]:
  """Yields each sentence as lists by column.

  CoNLL-U has its standard columns, with `tokens` for the words and `tags` for `upos`. In
  other files `tokens` is the first column and `tags` the last; `column2` is the second.
  """
  numbered = enumerate(lines.ReadLines(path, options.encoding), 1)
  for is_filled, group in itertools.groupby(numbered, lambda x: bool(x[1].strip())):
    rows = list(group)
    try:
      if is_filled and (found := _Columns([line for _, line in rows])):
        for name in (name for name in options.columns if name not in found):
          raise ValueError(f'there is no column {name!r}.{errors.Suggest(name, found)}')
        words = found['tokens'] if 'tokens' in options.columns else []
        if len(words) > 2 and words == [str(i + 1) for i in range(len(words))]:
          raise ValueError(
            'the first column numbers the words. Name their column, as in '
            '--set TOKEN_COLUMN=column2.'
          )
        yield rows[0][0], {name: found[name] for name in options.columns or found}
    except ValueError as e:
      tally.Fault(f'{path}:{rows[0][0]}: {e}')


def _Columns(sentence: list[str]) -> dict[str, list[str]]:
  rows = [line.split('\t') for line in sentence if not line.startswith('#')]
  if rows and all(len(row) == len(_CONLLU) and row[0][:1].isdecimal() for row in rows):
    words = [row for row in rows if row[0].isdecimal()]  # Not ranges, or empty nodes.
    found = dict(zip(_CONLLU, map(list, zip(*words, strict=True)), strict=False))
    return found and found | {'tags': found['upos']}
  rows = [line.split('\t') if '\t' in line else line.split() for line in sentence]
  while rows and _IsComment(rows[0], len(rows[-1])):
    del rows[0]
  if not (rows := [row for row in rows if row[0] != '-DOCSTART-']):
    return {}
  if len(widths := set(map(len, rows))) > 1 or min(widths) < 2:
    raise ValueError(
      'each line of a sentence needs a word and its tags, in as many columns as the '
      f'others, but these have {" or ".join(map(str, sorted(widths)))}.'
    )
  columns = [[cell.strip() for cell in column] for column in zip(*rows, strict=True)]
  others = {f'column{i}': column for i, column in enumerate(columns, 1)}
  return {'tokens': columns[0], 'tags': columns[-1], **others}


def _IsComment(row: list[str], width: int) -> bool:
  """A word can start with '#' too, but it has its columns, and no `key = value`."""
  is_setting = row[0].split()[:1] == ['#'] and '=' in ''.join(row)
  return row[0].startswith('#') and (is_setting or len(row) != width)
