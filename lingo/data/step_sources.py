"""Sources that choose among other sources, step by step."""

import bisect
import dataclasses
import functools
import itertools
import re
import sys

from lingo import config, errors
from lingo.data import base_source, order
from lingo.data.base_source import Feed, Turns


class CrossBatchMixingDataSource(base_source.DataSource):
  """Takes each batch from one source, in evenly spread turns."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('sub', [], 'The Params of each source.')
    p.Define('weights', [], "Each source's share of the batches.")
    p.Define(
      'bprop_variable_filters',
      None,
      "For each source, a regex for the variables that its batches update; '' is all.",
    )
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    self._CreateSub('sub', p.sub)
    count = len(self.sub)
    self._mix = order.Interleaving(base_source.CheckWeights(self, p.weights, count))
    filters = p.bprop_variable_filters or [''] * count
    if isinstance(filters, str) or len(filters) != count:
      raise errors.ConfigError(
        f'`bprop_variable_filters` must be a list of {count} regexes, not {filters!r}.'
      )
    self._filters = tuple(regex or '' for regex in filters)
    for regex in self._filters:
      try:
        re.compile(regex)
      except re.error as e:
        raise errors.ConfigError(
          f'`bprop_variable_filters`: {regex!r} is not a regex ({e}).'
        ) from e
    self._runs = itertools.count()

  def Choose(self, step: int) -> int:
    turn = next(self._runs)
    before, after = self._mix.Counts(turn), self._mix.Counts(turn + 1)
    return _Within(
      self.sub, [a > b for a, b in zip(after, before, strict=True)].index(True), step
    )

  def Feeds(self, turns: Turns = int) -> list[Feed]:
    def SubTurns(i: int, step: int) -> int:
      return self._mix.Counts(turns(step))[i]

    return [
      dataclasses.replace(
        feed,
        path=_Below(i, feed),
        variable_filter=_Both(self._filters[i], feed.variable_filter),
        filters=self._filters,
        selected=i,
      )
      for i, source in enumerate(self.sub)
      for feed in source.Feeds(functools.partial(SubTurns, i))
    ]


class CurriculumDataSource(base_source.DataSource):
  """Reads source i while the global step is below `boundaries[i]`, then the last."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('sub', [], 'The Params of each source.')
    p.Define('datasource_params', [], 'Another name for `sub`.')
    p.Define('boundaries', [], 'The first step of each source after the first.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    if p.sub and p.datasource_params:
      raise errors.ConfigError(
        'CurriculumDataSource: set `sub` or `datasource_params`, not both.'
      )
    self._CreateSub('sub', p.sub or p.datasource_params)
    if not (
      isinstance(p.boundaries, list | tuple)
      and len(p.boundaries) == len(self.sub) - 1
      and all(isinstance(step, int) for step in p.boundaries)
      and all(a < b for a, b in itertools.pairwise([-1, *p.boundaries]))
    ):
      raise errors.ConfigError(
        f'CurriculumDataSource: `boundaries` must be {len(self.sub) - 1} increasing '
        f'steps, one fewer than the sources, but is {p.boundaries!r}.'
      )

  def Choose(self, step: int) -> int:
    return _Within(self.sub, bisect.bisect(self.params.boundaries, step), step)

  def Feeds(self, turns: Turns = int) -> list[Feed]:
    edges = [0, *self.params.boundaries, sys.maxsize]

    def SubTurns(i: int, step: int) -> int:
      return turns(min(max(step, edges[i]), edges[i + 1])) - turns(edges[i])

    return [
      dataclasses.replace(
        feed,
        path=_Below(i, feed),
        filters=('',) if feed.selected is None else feed.filters,
      )
      for i, source in enumerate(self.sub)
      for feed in source.Feeds(functools.partial(SubTurns, i))
    ]


def _Within(sources: list[base_source.DataSource], index: int, step: int) -> int:
  return sum(len(s.Feeds()) for s in sources[:index]) + sources[index].Choose(step)


def _Below(index: int, feed: Feed) -> str:
  return f'sub[{index}].{feed.path}'.rstrip('.')


def _Both(a: str, b: str) -> str:
  """Returns a regex that is found in a name only if both `a` and `b` are."""
  return f'^(?=.*(?:{a}))(?=.*(?:{b}))' if a and b else a or b
