"""Line-aligned files, and what a blank line in one of them means."""

import itertools
from collections.abc import Iterator, Sequence

from lingo import errors
from lingo.data import formats, tally
from lingo.text import lines


def Read(
  paths: Sequence[str], options: formats.ReadOptions
) -> Iterator[tuple[int, tuple[str, ...]]]:
  """Aligns by line number, or by lines with text if only that makes the files match."""

  def Lines(path: str) -> Iterator[str]:
    return lines.ReadLines(path, options.encoding)

  def Filled(path: str) -> Iterator[tuple[int, str]]:
    return ((n, line) for n, line in enumerate(Lines(path), 1) if line.strip())

  def Marks(path: str) -> bytes:
    return bytes(bool(line.strip()) for line in Lines(path))

  marks = [Marks(path) for path in paths]  # For each line, whether it has text.
  ends = [len(side.rstrip(b'\0')) for side in marks]
  filled = [side.count(1) for side in marks]
  rows = enumerate(itertools.zip_longest(*marks, fillvalue=0), 1)
  lopsided = [number for number, row in rows if any(row) and not all(row)]
  where = f'{paths[0]}:{lopsided[0]}' if lopsided else ''
  same_end = len(set(ends)) == 1
  if len(set(filled)) == 1:
    # A blank last line can be an empty translation, like any other.
    fit_by_number = min(map(len, marks)) >= max(ends) and not options.legacy_reading
    if lopsided and (same_end or fit_by_number):
      raise errors.DataError(
        f'{where}: this line is blank in only some of {", ".join(paths)}, yet they '
        'have as many lines with text, so they could be aligned in two ways. If blank '
        'lines are spacing, remove them. If they are missing translations, remove '
        'those lines from every file.'
      )
    if lopsided:
      reason = 'blank in one file, so the lines with text were paired'
      tally.Skip(reason, where, sum(ends) - sum(filled))
    else:
      tally.SkipBlank(ends[0] - filled[0])
    for numbered in zip(*map(Filled, paths), strict=True):
      yield numbered[0][0], tuple(line for _, line in numbered)
  elif same_end:
    tally.Skip('blank on one side', where, len(lopsided))
    for number, row in enumerate(zip(*map(Lines, paths), strict=False), 1):
      if all(map(str.strip, row)):
        yield number, row
      elif not any(map(str.strip, row)):
        tally.SkipBlank()
  else:
    sizes = ', '.join(f'{p} has {n} lines' for p, n in zip(paths, ends, strict=True))
    raise errors.DataError(
      'Parallel files must have the same length, but up to their last text '
      f'{sizes}. Line {min(ends) + 1} is the first with no partner.'
    )
