"""Lays out results for a terminal."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any


def Table(rows: Iterable[Sequence[Any]]) -> str:
  """Lays out rows in columns. Ints get thousands separators, and align right."""
  rows = list(rows)
  cells = [[f'{x:,}' if isinstance(x, int) else str(x) for x in row] for row in rows]
  widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
  right = [
    any(isinstance(x, int) for x in column) for column in zip(*rows, strict=True)
  ]
  lines = (
    '  '.join(
      x.rjust(n) if r else x.ljust(n)
      for x, n, r in zip(row, widths, right, strict=True)
    )
    for row in cells
  )
  return ''.join(line.rstrip() + '\n' for line in lines)


def Metrics(values: Mapping[str, float]) -> str:
  return '  '.join(f'{name} {value:.4g}' for name, value in values.items())
