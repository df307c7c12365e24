"""Evaluates and decodes a data set with a model's current weights."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from lingo import core, errors, metrics
from lingo.core import NestedMap
from lingo.data import base_input
from lingo.model import base_task
from lingo.runtime.evaluation import summaries
from lingo.runtime.parallel import plan
from lingo.runtime.parallel.workers import cluster
from lingo.runtime.run import Run
from lingo.runtime.state import live_model
from lingo.runtime.state.train_state import Tensors
from lingo.runtime.step import gradients

_ALONE = cluster.Team()


class Output(NamedTuple):
  """A pair from `PostProcessDecodeOut`, and where its example is in the input, if known."""

  key: Any
  value: Any
  place: Any = None


@dataclasses.dataclass
class Result:
  """The scores of a data set and, from decoding, its outputs and metric objects."""

  scores: dict[str, float]
  outputs: list[Output] | None = None
  metrics: dict[str, Any] = dataclasses.field(default_factory=dict)
  summaries: list[Any] = dataclasses.field(default_factory=list)
  finalize: Callable[[base_task.Decoded], None] | None = None


def WithDerived(task: Any, means: Mapping[str, float]) -> dict[str, float]:
  return {**means, **base_task.Derived(task, means)}


class Evaluator:
  def __init__(self, run: Run, model: live_model.LiveModel) -> None:
    self._run, self.model = run, model
    self._collectors: dict[bool, summaries.Collector] = {}
    any_shape = model.task.TAKES_ANY_SHAPE
    self._evaluate = plan.Forward(model, self._EvaluateWith, any_shape, 'evaluate')
    self._decode = plan.Forward(model, self._DecodeWith, any_shape)

  def Evaluate(self, dataset: str, step: int, team: cluster.Team = _ALONE) -> Result:
    """Returns the weighted mean of each metric that has weight. Copies take turns."""
    with team.WithoutDeadline():
      everything = self._Batches(dataset, decoding=False)
      mine = _Means(
        self._evaluate(step, batch)
        for batch, _ in itertools.islice(everything, team.copy, None, team.copies)
      )
    means = mine if team.copies == 1 else _Means(team.Gather(mine))
    del means[gradients.SAMPLES]
    scores = {name: value for name, (value, weight) in sorted(means.items()) if weight}
    shown = [] if team.copy else self._Summaries(dataset, step, False)
    return Result(WithDerived(self.model.task, scores), summaries=shown)

  def Decode(self, dataset: str, step: int, team: cluster.Team = _ALONE) -> Result:
    """Returns the task's decoder metrics. These do not add up, so one copy decodes all."""
    with team.WithoutDeadline():
      result = Result({}) if team.copy else self._Decode(dataset, step)
    result.scores = team.Gather(result.scores)[0]
    return result

  def _Decode(self, dataset: str, step: int) -> Result:
    task = self.model.task
    objects = base_task.DecoderMetrics(task)
    outputs: list[Output] = []
    absent = set(task._Tasks()) - {''}  # A data set may leave tasks out.
    for batch, places in self._Batches(dataset, decoding=True):
      decoded, absent = self._decode(step, batch), absent - batch.keys()
      with core.SetEval(True):
        pairs = list(task.PostProcessDecodeOut(decoded, objects) or ())
      known = places if len(places) == len(pairs) else [None] * len(pairs)
      outputs += [
        Output(key, x, place) for (key, x), place in zip(pairs, known, strict=True)
      ]
    if all(output.place for output in outputs):
      outputs.sort(key=lambda output: output.place.rank)
    objects = {k: x for k, x in objects.items() if k.partition('/')[0] not in absent}
    scores: dict[str, float] = {}
    for name, metric in objects.items():
      is_ours = isinstance(metric, metrics.BaseMetric)
      scores |= metric.Scalars(name) if is_ours else {name: float(metric.value)}
    shown = self._Summaries(dataset, step, True)
    return Result(scores, outputs, objects, shown, task.DecodeFinalize)

  def _Summaries(self, dataset: str, step: int, decoding: bool) -> list[Any]:
    if not summaries.AreMade(self.model):
      return []
    if decoding not in self._collectors:
      call = self._DecodeWith if decoding else self._EvaluateWith
      self._collectors[decoding] = summaries.Collector(self.model, call)
    return self._collectors[decoding](step, next(self._Batches(dataset, decoding))[0])

  def _Batches(
    self, dataset: str, decoding: bool
  ) -> Iterator[tuple[NestedMap, list[Any]]]:
    """Yields each batch and, for decoding, the places of its examples."""
    for source, deliveries in self._run.EvalInput(dataset)._EvalPasses():
      yield from self._Limited(dataset, source, deliveries, decoding)

  def _Limited(
    self, dataset: str, source: Any, deliveries: Iterable[Any], decoding: bool
  ) -> Iterator[tuple[NestedMap, list[Any]]]:
    p = self.model.task.params.eval
    limits = [source.eval_samples_per_summary, p.samples_per_summary]
    if decoding:
      limits[:0] = source.decoder_samples_per_summary, p.decoder_samples_per_summary
    limit = next((n for n in limits if n is not None), 0)
    seen = 0
    for delivery in deliveries:
      batch, places = delivery.batch, delivery.places() if decoding else []
      rows = base_input.NumRows(batch)
      if limit and seen + rows >= limit:
        yield base_input.SliceRows(batch, 0, limit - seen), places[: limit - seen]
        return
      yield batch, places
      seen += rows
    if not seen:
      raise errors.DataError(f'The dataset {dataset!r} holds no example.')

  def _EvaluateWith(self, weights: Tensors, step: tf.Tensor, batch: NestedMap) -> Any:
    theta = self.model.Theta(weights)
    return gradients.CallTask(self.model.task, theta, step, batch, is_eval=True)[0]

  def _DecodeWith(self, weights: Tensors, step: tf.Tensor, batch: NestedMap) -> Any:
    task = self.model.task
    with core.CallContext(is_eval=True, step=step, seed=task.params.random_seed):
      return task.DecodeWithTheta(self.model.Theta(weights), batch)


def _Means(parts: Iterable[Mapping[str, Any]]) -> dict[str, tuple[float, float]]:
  """Pools `(value, weight)` pairs by name."""
  means: dict[str, metrics.AverageMetric] = collections.defaultdict(
    metrics.AverageMetric
  )
  for part in parts:
    for name, (value, weight) in part.items():
      means[name].Update(float(value), float(weight))
  return {name: (mean.value, mean.total_weight) for name, mean in means.items()}
