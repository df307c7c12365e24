"""Selectors choose layers and weights, by class name or by a glob over paths.

A class name also matches subclasses. In a glob, `*` stays within one segment, `**`
spans any number, and brackets are literal: `stack.x_layers[*].**.w`.
"""

import contextlib
import contextvars
import difflib
import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from lingo import errors
from lingo.core import weights as weights_lib

Selectors = str | Sequence[str]

_TOP = contextvars.ContextVar('top', default='')


def AsList(selectors: Selectors | None) -> list[str]:
  """Returns a list of selectors; a string may hold several, with commas between."""
  items = selectors.split(',') if isinstance(selectors, str) else selectors or ()
  return [item.strip() for item in items if item.strip()]


@functools.cache
def _Glob(selector: str) -> re.Pattern[str]:
  """A pattern for paths in which every segment is preceded by a dot."""
  segments = (
    r'(?:\.[^.]+)*' if s == '**' else r'\.' + re.escape(s).replace(r'\*', '[^.]*')
    for s in selector.split('.')
  )
  return re.compile(''.join(segments))


def Matches(selector: str, path: str, cls: type | None = None) -> bool:
  if cls and any(base.__name__ == selector for base in cls.__mro__):
    return True
  return bool(_Glob(selector).fullmatch(f'.{path}' if path else ''))


def Relative(path: str, top: str) -> str | None:
  """Returns `path` as seen from the layer at `top`, or None if it is not inside that."""
  return (
    path.removeprefix(top).lstrip('.')
    if f'{path}.'.startswith(f'{top}.'.lstrip('.'))
    else None
  )


@contextlib.contextmanager
def Inside(top: str) -> Iterator[None]:
  """A block in which selectors start from the layer at `top`, as a child task's do."""
  token = _TOP.set(top)
  try:
    yield
  finally:
    _TOP.reset(token)


def Home(weight: weights_lib.Weight, top: str) -> tuple[str, Any]:
  """Returns a weight's path and layer; if tasks share it, those that are inside `top`."""
  holders = weight.owner._site.build.holders.get(weight, ()) if top else ()
  inside = (x for x in holders if Relative(x[0], top) is not None)
  return next(inside, (weight.path, weight.owner))


def SelectLayers(root: Any, selectors: Selectors) -> list[Any]:
  """Returns the layers at or below `root` that match. Each selector must match one."""
  layers = list(root.Layers())
  return _Select({layer: [(layer.path, type(layer))] for layer in layers}, selectors)


def SelectWeights(
  weights: Iterable[weights_lib.Weight], selectors: Selectors
) -> list[weights_lib.Weight]:
  """Returns the weights that match, or whose owner or a layer around it does."""

  def Names(weight: weights_lib.Weight) -> Iterator[tuple[str, type | None]]:
    path, layer = Home(weight, _TOP.get())
    yield path, None
    while layer is not None:
      yield layer.path, type(layer)
      layer = layer.parent

  return _Select({w: list(Names(w)) for w in weights}, selectors)


def _Select(candidates: dict[Any, Any], selectors: Selectors) -> list[Any]:
  chosen: set[Any] = set()
  if top := _TOP.get():
    candidates = {
      item: [(x, cls) for path, cls in names if (x := Relative(path, top)) is not None]
      for item, names in candidates.items()
    }
  for selector in AsList(selectors):
    matched = {
      item
      for item, names in candidates.items()
      if any(Matches(selector, *n) for n in names)
    }
    if not matched:
      raise NoMatchError(selector, (n for names in candidates.values() for n in names))
    chosen |= matched
  return [item for item in candidates if item in chosen]


def NoMatchError(
  selector: str, known: Iterable[tuple[str, type | None]]
) -> errors.ConfigError:
  names = {n for path, cls in known for n in (path, cls and cls.__name__) if n}
  tails = sorted(n for n in names if n.endswith(f'.{selector}'))[:3]
  near = tails or difflib.get_close_matches(selector, sorted(names), n=5, cutoff=0.2)
  return errors.ConfigError(
    f'The selector {selector!r} matches nothing. Near it: {", ".join(near) or "none"}. '
    'A leading `**.` matches at any depth; `lingo inspect` lists every path.'
  )
