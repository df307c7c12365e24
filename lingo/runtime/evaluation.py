"""Evaluates and decodes a data set with a model's current weights."""

import collections
import itertools
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import tensorflow as tf

from lingo import core, errors, metrics
from lingo.core import NestedMap
from lingo.data import base_input
from lingo.runtime import batches, files, gradients, history, live_model
from lingo.runtime.parallel import cluster
from lingo.runtime.run import Run

_SAMPLES_SHOWN = 8
_ALONE = cluster.Team()


class Evaluator:
  """Writes scores and outputs under `eval_<dataset>` and `decoder_<dataset>`.

  It does not use XLA: compiling would take longer than most evaluations do.
  """

  def __init__(self, run: Run, model: live_model.LiveModel) -> None:
    self._run, self._model = run, model
    self._evaluate = batches.PerShape(
      self._EvaluateBatch, False, model.task.TAKES_ANY_SHAPE
    )
    self._decode = batches.PerShape(
      self._DecodeBatch, False, model.task.TAKES_ANY_SHAPE
    )

  def Evaluate(
    self, dataset: str, step: int, log: history.History, team: cluster.Team = _ALONE
  ) -> dict[str, float]:
    """Returns the weighted mean of each of the task's metrics. Workers take turns."""
    weights = self._Gathered()
    with team.Patiently():
      everything = self._Batches(dataset, decoding=False)
      mine = _Means(
        self._Call(self._evaluate, step, batch, weights)
        for batch in itertools.islice(everything, team.index, None, team.count)
      )
    means = mine if team.count == 1 else _Means(team.Gather(mine))
    del means[gradients.SAMPLES]
    scores = {name: value for name, (value, _) in sorted(means.items())}
    scores |= self._model.task.DerivedMetrics(scores)
    if team.is_chief:
      self._Report(f'eval_{dataset}', step, scores, log)
    return scores

  def Decode(
    self, dataset: str, step: int, log: history.History, team: cluster.Team = _ALONE
  ) -> dict[str, float]:
    """Returns the task's decoder metrics. These do not add up, so the chief decodes all."""
    weights = self._Gathered()
    with team.Patiently():
      scores = self._Decode(dataset, step, log, weights) if team.is_chief else {}
    return team.Gather(scores)[0]

  def _Decode(
    self, dataset: str, step: int, log: history.History, weights: list[tf.Tensor]
  ) -> dict[str, float]:
    task, folder = self._model.task, f'decoder_{dataset}'
    chosen = {name: p.Instantiate() for name, p in task.params.eval.metrics.items()}
    decoder_metrics = dict(task.CreateDecoderMetrics() or {}) | chosen
    outputs: list[str] = []
    for batch in self._Batches(dataset, decoding=True):
      decoded = tf.nest.map_structure(
        _ToArray, self._Call(self._decode, step, batch, weights)
      )
      with core.SetEval(True):
        pairs = task.PostProcessDecodeOut(decoded, decoder_metrics)
      outputs += [_Entry(*pair) for pair in pairs or ()]
    path = self._run.directory.path / folder / f'decoder_out_{step:09d}.txt'
    files.WriteAtomically(path, ''.join(outputs))
    scores: dict[str, float] = {}
    notes = ''
    with log.Events(folder):
      if outputs:  # Indented, so that TensorBoard does not read it as Markdown.
        shown = textwrap.indent(
          ''.join(outputs[:_SAMPLES_SHOWN]), '    ', lambda _: True
        )
        tf.summary.text('samples', shown, step)
      for name, metric in decoder_metrics.items():
        is_ours = isinstance(metric, metrics.BaseMetric)
        scores |= metric.Scalars(name) if is_ours else {name: float(metric.value)}
        if is_ours:
          metric.WriteSummaries(name, step)
        if signature := getattr(metric, 'signature', ''):
          notes += f'{name}_signature: {signature}\n'
    self._Report(folder, step, scores, log, notes)
    return scores

  def _Batches(self, dataset: str, decoding: bool) -> Iterator[NestedMap]:
    source, p = self._run.EvalInput(dataset), self._model.task.params.eval
    limits = [source.params.eval_samples_per_summary, p.samples_per_summary]
    if decoding:
      limits[:0] = (
        source.params.decoder_samples_per_summary,
        p.decoder_samples_per_summary,
      )
    limit = next((n for n in limits if n is not None), 0)
    seen = 0
    for batch in source.EvalBatches():
      rows = base_input.NumRows(batch)
      if limit and seen + rows >= limit:
        yield base_input.SliceRows(batch, 0, limit - seen)
        return
      yield batch
      seen += rows
    if not seen:
      raise errors.DataError(f'The dataset {dataset!r} holds no example.')

  def _Gathered(self) -> list[tf.Tensor]:
    """Returns the weights of a model on a mesh. Any other's are read in the trace."""
    return list(self._model.EvalValues().values()) if self._model.shard else []

  def _Call(
    self,
    function: batches.PerShape,
    step: int,
    batch: NestedMap,
    weights: list[tf.Tensor],
  ) -> Any:
    inputs = NestedMap(step=tf.constant(step, tf.int64), batch=batch, weights=weights)
    # Gathered weights may fit only in the host's memory.
    with live_model.BlamingTheConfig(), tf.device('CPU:0' if weights else None):
      return function(inputs)

  def _Theta(self, inputs: NestedMap) -> NestedMap:
    model = self._model
    if not inputs.weights:
      return model.Theta(model.EvalValues())
    pairs = zip(model.weights.values(), inputs.weights, strict=True)
    return model.Theta({w.path: tf.ensure_shape(x, w.shape) for w, x in pairs})

  def _EvaluateBatch(self, inputs: NestedMap) -> Any:
    task, theta = self._model.task, self._Theta(inputs)
    return gradients.CallTask(task, theta, inputs.step, inputs.batch, is_eval=True)[0]

  def _DecodeBatch(self, inputs: NestedMap) -> Any:
    task, theta = self._model.task, self._Theta(inputs)
    with core.CallContext(is_eval=True, step=inputs.step, seed=task.params.random_seed):
      return task.DecodeWithTheta(theta, inputs.batch)

  def _Report(
    self,
    folder: str,
    step: int,
    scores: dict[str, float],
    log: history.History,
    notes: str = '',
  ) -> None:
    text = ''.join(f'{name}: {value}\n' for name, value in scores.items())
    files.WriteAtomically(
      self._run.directory.path / folder / f'score-{step:08d}.txt', text + notes
    )
    log.AddScalars(folder, step, scores)


def _Means(parts: Iterable[Mapping[str, Any]]) -> dict[str, tuple[float, float]]:
  """Pools `(value, weight)` pairs by name."""
  means: dict[str, metrics.AverageMetric] = collections.defaultdict(
    metrics.AverageMetric
  )
  for part in parts:
    for name, (value, weight) in part.items():
      means[name].Update(float(value), float(weight))
  return {name: (mean.value, mean.total_weight) for name, mean in means.items()}


def _ToArray(x: Any) -> Any:
  return x.numpy() if tf.is_tensor(x) else x


def _Entry(key: Any, value: Any) -> str:
  """One line of key, tab and value; a value of several lines is indented below."""

  def Text(x: Any) -> str:
    return x.decode(errors='replace') if isinstance(x, bytes) else str(x)

  text = Text(value)
  if '\n' in text:
    return f'{Text(key)}\n{textwrap.indent(text.rstrip(), "  ")}\n'
  return f'{Text(key)}\t{text}\n'
