"""HTML and SVG in which a string is always text, and never markup."""

import dataclasses
import html
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 520, 260, 56, 16, 18, 24
_MOST_POINTS = 1000
_MOST_DOTS = 40
_LABEL_WIDTH = 40
COLOURS = 8  # The style sheet has a class for each.


@dataclasses.dataclass(frozen=True)
class Element:
  markup: str


def Tag(name: str, *children: Any, **attributes: Any) -> Element:
  """A child is an `Element`, a list of children, None, or anything else, which is text."""
  shown = ''.join(
    f' {key.rstrip("_").replace("_", "-")}="{html.escape(str(value))}"'
    for key, value in attributes.items()
  )
  return Element(f'<{name}{shown}>{_Markup(list(children))}</{name}>')


def _Markup(child: Any) -> str:
  if isinstance(child, list):
    return ''.join(map(_Markup, child))
  if isinstance(child, Element):
    return child.markup
  return '' if child is None else html.escape(str(child))


def Table(head: Sequence[Any], rows: Iterable[Sequence[Any]]) -> Element:
  body = [Tag('tr', [Tag('td', cell) for cell in row]) for row in rows]
  table = Tag('table', Tag('tr', [Tag('th', cell) for cell in head]), body)
  return Tag('div', table, class_='scrolls')


class Line(NamedTuple):
  """One run's curve.

  Attributes:
    marks: A step, a kind and a label for each event.
  """

  colour: int
  name: str
  points: list[tuple[int, float]]
  marks: list[tuple[int, str, str]]


def Chart(title: str, lines: Sequence[Line]) -> Element:
  values = [y for line in lines for _, y in line.points]
  is_log = min(values) > 0 and max(values) > 30 * min(values)
  scale = math.log10 if is_log else float
  low, high = scale(min(values)), scale(max(values))
  pad = max((high - low) / 20, abs(high) / 200) or 1  # Ticks have four digits.
  low, high = low - pad, high + pad
  steps = [x[0] for line in lines for x in line.points]
  steps += [x[0] for line in lines for x in line.marks]
  last = max(1, *steps)

  def X(step: float) -> float:
    return round(_LEFT + step / last * (_WIDTH - _LEFT - _RIGHT), 1)

  def Y(scaled: float) -> float:
    return round(_TOP + (high - scaled) / (high - low) * (_HEIGHT - _TOP - _BOTTOM), 1)

  parts, labelled = [], list[float]()
  for tick in _Ticks(low, high, is_log):
    y, label = Y(tick), f'{10**tick if is_log else tick:.4g}'
    parts.append(Tag('line', x1=X(0), x2=X(last), y1=y, y2=y, class_='grid'))
    parts.append(Tag('text', label, x=_LEFT - 6, y=y + 4, text_anchor='end'))
  for tick in _Ticks(0, last, is_whole=True):
    parts.append(
      Tag('text', f'{tick:,.0f}', x=X(tick), y=_HEIGHT - 6, text_anchor='middle')
    )
  for line in lines:
    at = {step: (X(step), Y(scale(y))) for step, y in line.points}
    path = ' '.join('{},{}'.format(*at[step]) for step, _ in _Thinned(line.points))
    own = [Tag('polyline', Tag('title', line.name), points=path)]
    for step, y in line.points if len(at) <= _MOST_DOTS else ():
      tip = Tag('title', f'{line.name}, step {step:,}: {y:.5g}')
      own.append(Tag('circle', tip, cx=at[step][0], cy=at[step][1], r=2.5))
    for step, kind, label in line.marks:
      tip, x = Tag('title', f'{line.name}, step {step:,}: {label}'), X(step)
      if kind == 'spike':  # A step that was not finite has no point.
        own.append(
          Tag('circle', tip, cx=x, cy=at.get(step, (x, _TOP))[1], r=6, class_=kind)
        )
      else:
        own.append(Tag('line', tip, x1=x, x2=x, y1=_TOP, y2=Y(low), class_=kind))
        if all(abs(x - other) >= _LABEL_WIDTH for other in labelled):
          labelled.append(x)
          own.append(Tag('text', kind, x=x, y=_TOP - 5, text_anchor='middle'))
    parts.append(Tag('g', own, class_=f'run{line.colour % COLOURS}'))
  svg = Tag(
    'svg', parts, viewBox=f'0 0 {_WIDTH} {_HEIGHT}', role='img', aria_label=title
  )
  return Tag('figure', Tag('figcaption', title + ' (log scale)' * is_log), svg)


def _Ticks(low: float, high: float, is_whole: bool) -> list[float]:
  least = max((high - low) / 6, float(is_whole))
  unit = 10.0 ** math.floor(math.log10(least))
  gap = next(unit * n for n in (1, 2, 5, 10) if unit * n >= least)
  return [gap * n for n in range(math.ceil(low / gap), math.floor(high / gap) + 1)]


def _Thinned(points: list[tuple[int, float]]) -> list[tuple[int, float]]:
  """Keeps the lowest and the highest of each stretch, so that no spike is lost."""
  size = -(-2 * len(points) // _MOST_POINTS)
  stretches = (points[i : i + size] for i in range(0, len(points), size))
  return sorted({pick(x, key=lambda p: p[1]) for x in stretches for pick in (min, max)})
