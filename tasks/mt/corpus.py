"""Finds parallel text in a user's folder."""

import itertools
import os
import re

from lingo import config, data, text
from lingo.data import splits


def FindParallelText(
  datadir: str | None, split: str, source: str, target: str
) -> config.InstantiableParams | None:
  """Returns a data source for a split: `train.en` with `train.de`, or `train.tsv`.

  A table's first line is its header if it names the two languages, or `source` and
  `target`. Otherwise its two columns are the source and then the target.
  """

  def Source(found: list[str]) -> config.InstantiableParams:
    p = data.SimpleDataSource.Params().Set(file_pattern='|'.join(found))
    if len(found) == 1 and datadir:
      lines = itertools.islice(
        text.ReadLines(os.path.join(datadir, found[0]), 'latin-1'), 10
      )
      rows = [
        {cell.strip(' "').lower() for cell in re.split('[\t,;|]', line)}
        for line in lines
      ]
      known = ([source, target], ['source', 'target'])
      named = [
        names for names in known if any({n.lower() for n in names} <= r for r in rows)
      ]
      p.Set(columns=named[0] if named else None, has_header=bool(named))
    return p

  return splits.FindSplit(
    datadir, split, [(f'.{source}', f'.{target}'), '.tsv', '.csv'], Source
  )
