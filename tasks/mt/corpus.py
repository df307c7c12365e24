"""Finds parallel text in a user's folder."""

import itertools
import os
import re
from collections.abc import Iterable

from lingo import config, data, text
from lingo.data import splits

_LANGUAGES = {
  'ar': 'arabic', 'bn': 'bengali', 'cs': 'czech', 'da': 'danish', 'de': 'german',
  'el': 'greek', 'en': 'english', 'es': 'spanish', 'fa': 'persian', 'fi': 'finnish',
  'fr': 'french', 'he': 'hebrew', 'hi': 'hindi', 'hu': 'hungarian', 'id': 'indonesian',
  'it': 'italian', 'ja': 'japanese', 'ko': 'korean', 'nl': 'dutch', 'no': 'norwegian',
  'pl': 'polish', 'pt': 'portuguese', 'ro': 'romanian', 'ru': 'russian',
  'sv': 'swedish', 'sw': 'swahili', 'th': 'thai', 'tr': 'turkish', 'uk': 'ukrainian',
  'vi': 'vietnamese', 'zh': 'chinese',
}  # fmt: skip


def _FindHeader(lines: Iterable[str], source: str, target: str) -> list[str] | None:
  """Returns the names of the source and target columns, if some line has both."""
  rows = [
    {cell.strip(' "').lower() for cell in re.split('[\t,;|]', line)} for line in lines
  ]
  spelt_out = [_LANGUAGES.get(code.lower(), code) for code in (source, target)]
  for names in [source, target], spelt_out, ['source', 'target'], ['src', 'tgt']:
    if any({name.lower() for name in names} <= row for row in rows):
      return names
  return None


def FindParallelText(
  datadir: str | None, split: str, source: str, target: str
) -> config.InstantiableParams | None:
  """Returns a data source for a split: `train.en` with `train.de`, or `train.tsv`.

  A table's first line is its header if it names the two languages, by code or in
  English, or `source` and `target`. Otherwise its two columns are the source and then
  the target.
  """

  def Source(found: list[str]) -> config.InstantiableParams:
    p = data.SimpleDataSource.Params().Set(file_pattern='|'.join(found))
    if len(found) == 1 and datadir:
      lines = itertools.islice(
        text.ReadLines(os.path.join(datadir, found[0]), 'latin-1'), 10
      )
      names = _FindHeader(lines, source, target)
      p.Set(columns=names, has_header=bool(names))
    return p

  endings: list[splits.Ending] = [(f'.{source}', f'.{target}'), '.tsv', '.csv']
  return splits.FindSplit(datadir, split, endings, Source, any_name=True)
