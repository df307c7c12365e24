"""CSV and TSV files, with whatever separator and title a spreadsheet gave them."""

import collections
import contextlib
import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from lingo import errors
from lingo.data import formats, tally
from lingo.data.columns import Fold
from lingo.text import lines

_HEAD = 100  # Lines that are searched for the header.
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_NUMBERED = re.compile(r'#([1-9]\d{0,5})')
_MOST_TITLES = 2  # More lines above a header that look like rows are rows.
_UNCLOSED = re.compile(r'"(?:[^"]|"")*')
_CHOOSING = (
  ' To use only some columns, add a header, or choose them by number: --set COLUMNS=1,2 '
  "for a translator, or `columns=['#1', '#2']` on a data source."
)
_Row = tuple[int, list[str]]


class _Layout(NamedTuple):
  separator: str
  header_line: int  # 0 if there is no header.
  names: list[str]
  above: tuple[_Row, ...] = ()


def Read(
  path: str, file_type: str, options: formats.ReadOptions
) -> Iterator[tuple[int, dict[str, str]]]:
  """Yields rows keyed by `options.columns`, or else by every folded name."""
  csv.field_size_limit(max(csv.field_size_limit(), lines.MAX_RECORD_SIZE))
  numbered = enumerate(lines.ReadLines(path, options.encoding), 1)
  filled = (row for row in numbered if row[1].strip())
  head = list(itertools.islice(filled, _HEAD))
  if not head:
    return
  layout = _FindLayout(path, head, file_type, options)
  _CountAbove(path, layout, options)
  names = layout.names
  wanted = {c: Fold(c) for c in options.columns or filter(None, names)}
  for name in wanted.values():
    if names.count(name) > 1:
      raise errors.DataError(
        f'{path}:{layout.header_line}: two columns are called {name!r}. Rename one.'
      )
  places = {column: names.index(name) for column, name in wanted.items()}
  header = f'header at line {layout.header_line}' if layout.header_line else 'no header'
  tally.Note(
    f'{file_type} ({layout.separator!r}, {header}) with columns {", ".join(wanted)}'
  )
  needed = max(places.values()) + 1
  body = itertools.islice(
    enumerate(lines.ReadLines(path, options.encoding), 1), layout.header_line, None
  )
  for number, cells in _Split(path, body, layout.separator, file_type, len(names)):
    if not any(cells):
      tally.SkipBlank()
      continue
    if len(cells) < needed or any(cells[len(names) :]):
      tally.Fault(
        f'{path}:{number}: has {len(cells)} columns, not {len(names)}. A value that '
        f'holds the separator {layout.separator!r} must be in double quotes.'
        + ('' if layout.header_line or len(cells) < needed else _CHOOSING)
      )
      if not layout.header_line and number == head[0][0]:
        return  # Every row would say the same.
      continue
    # Joined files repeat their header.
    if (
      layout.header_line and Fold(cells[0]) == names[0] and names == [*map(Fold, cells)]
    ):
      tally.Skip('a repeated header', f'{path}:{number}')
      continue
    yield number, {column: cells[i] for column, i in places.items()}


def _CountAbove(path: str, layout: _Layout, options: formats.ReadOptions) -> None:
  """Counts the titles above a header, and refuses what may be rows."""
  width = sum(map(bool, layout.names))
  rows = [n for n, cells in layout.above if sum(map(bool, cells)) >= width]
  is_adjacent = width > 1 and layout.header_line - 1 in rows
  if (is_adjacent or len(rows) > _MOST_TITLES) and not options.legacy_reading:
    raise errors.DataError(
      f'{path}:{layout.header_line}: this header comes after {len(rows)} rows that '
      'look like data. If they are, move it to the top. If not, remove them.'
    )
  if layout.above:
    tally.Skip('above the header', f'{path}:{layout.above[0][0]}', len(layout.above))


def _Split(
  path: str,
  numbered: Iterable[tuple[int, str]],
  separator: str,
  file_type: str,
  width: int = 0,
) -> Iterator[_Row]:
  """Yields each row's first line and its cells, without padding."""
  if file_type == 'tsv' and separator == '\t':
    yield from _SplitTsv(iter(numbered), width)
    return
  numbers: list[int] = []

  def Lines() -> Iterator[str]:
    for number, line in numbered:
      numbers.append(number)
      yield line.rstrip(' ') + '\n'

  try:
    for cells in csv.reader(
      Lines(), delimiter=separator, skipinitialspace=True, strict=True
    ):
      yield numbers[0], [cell.strip() for cell in cells]
      numbers.clear()
  except csv.Error as e:
    raise errors.DataError(
      f'{path}:{numbers[0]}: a quoted value is not closed properly ({e}). Inside '
      'double quotes, write a double quote twice.'
    ) from e


def _SplitTsv(numbered: Iterator[tuple[int, str]], width: int) -> Iterator[_Row]:
  """A quote holds a tab or a line end only where the rows are misshapen otherwise."""
  ahead: collections.deque[tuple[int, str]] = collections.deque()
  while row := ahead.popleft() if ahead else next(numbered, None):
    number, line = row
    cells = _SplitTabs(line)
    if '"' in line and any(map(_UNCLOSED.fullmatch, cells)):
      ahead.extend(itertools.islice(numbered, _HEAD - len(ahead)))
      texts = [line, *(text for _, text in ahead)]
      reader = csv.reader((f'{text}\n' for text in texts), delimiter='\t', strict=True)
      with contextlib.suppress(csv.Error):
        joined, used = next(reader), texts[: reader.line_num]
        if len(joined) == width and any(t.count('\t') + 1 != width for t in used):
          cells = [cell.strip() for cell in joined]
          for _ in used[1:]:
            ahead.popleft()
    yield number, cells


def _SplitTabs(line: str) -> list[str]:
  """In TSV a quote is text, except in the forms that spreadsheets write."""
  cells = [cell.strip() for cell in line.split('\t')]
  if '"' not in line:
    return cells
  quoted = [_QUOTED.fullmatch(cell) for cell in cells]
  return [
    match[1].replace('""', '"') if match and ('""' in cell or all(quoted)) else cell
    for cell, match in zip(cells, quoted, strict=True)
  ]


def _FindLayout(
  path: str, head: list[tuple[int, str]], file_type: str, options: formats.ReadOptions
) -> _Layout:
  wanted = [Fold(column) for column in options.columns]
  tables: dict[str, list[_Row]] = {}
  for separator in '\t,;|' if file_type == 'tsv' else ',\t;|':
    rows = tables[separator] = []
    for line in head:  # One at a time, since a title may hold a stray quote.
      with contextlib.suppress(errors.DataError):
        rows += [r for r in _Split(path, [line], separator, file_type) if any(r[1])]
  # The true separator gives most rows the same number of columns, above one.
  shapes = {separator: _UsualWidth(rows) for separator, rows in tables.items()}
  separators = sorted(shapes, key=lambda s: -shapes[s][1])

  def Titled(layout: _Layout) -> _Layout:
    split = dict(tables[layout.separator])
    above = (n for n, line in head if n < layout.header_line and line.strip('\t,;| '))
    return layout._replace(above=tuple((n, split.get(n, [])) for n in above))

  if wanted and options.has_header is not False:
    found = [
      _Layout(separator, number, names)
      for separator in tables
      for number, cells in tables[separator]
      if set(wanted) <= set(names := [Fold(cell) for cell in cells])
    ]
    if found:
      # A title can be just the name of the one column that is wanted.
      return Titled(max(found, key=lambda layout: sum(map(bool, layout.names))))
  separator = separators[0]
  rows = tables[separator]
  if not rows:
    raise errors.DataError(f'{path}: has no row that can be read as {file_type}.')
  if options.has_header is False or (wanted and options.has_header is None):
    names = wanted or [str(i) for i in range(shapes[separator][0])]
    numbers = [int(m[1]) for m in map(_NUMBERED.fullmatch, wanted) if m]
    if wanted and len(numbers) == len(wanted):
      names = [f'#{i + 1}' for i in range(max(shapes[separator][0], *numbers))]
    return _Layout(separator, 0, names)
  # A title may be padded with separators, but fills fewer cells than the header.
  filled = [sum(map(bool, cells)) for _, cells in rows]
  usual = collections.Counter(reversed(filled)).most_common(1)[0][0]
  number, cells = next(row for row, n in zip(rows, filled, strict=True) if n >= usual)
  names = [Fold(cell) for cell in cells]
  if wanted:
    missing = next(c for c in options.columns if Fold(c) not in names)
    raise errors.DataError(
      f'{path}:{number}: there is no column {missing!r}.'
      f'{errors.Suggest(missing, cells)} The data source names its columns in '
      '`columns`; for a file with no header, set `has_header` to False.'
    )
  return Titled(_Layout(separator, number, names))


def _UsualWidth(rows: list[_Row]) -> tuple[int, int]:
  """Returns the commonest number of columns above one, and how many rows have it."""
  widths = collections.Counter(len(cells) for _, cells in rows if len(cells) > 1)
  width, count = max(widths.items(), key=lambda item: item[::-1], default=(1, 0))
  return (width, count) if 3 * count > len(rows) else (1, 0)
