"""Looks inside one step: each layer's tensors, and each example's loss."""

import collections
import functools
import math
import weakref
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from lingo.core import NestedMap, context, recording
from lingo.data import base_input, contents, exclusion, summary
from lingo.runtime.analysis import rerun
from lingo.runtime.state import live_model
from lingo.runtime.step import batches, diagnosis, gradients, microbatches

# For each model in training, its plain form, and that one's loss on a row.
_PLAIN: MutableMapping[Any, tuple[live_model.LiveModel, batches.PerShape]] = (
  weakref.WeakKeyDictionary()
)


class Sizes(NamedTuple):
  """Of a layer: the root mean square of its output, and two norms over all its weights."""

  activation: float | None
  gradient: float | None
  update: float | None


class Dissection:
  """A step, run again eagerly on one device, without the rewrites that hide layers' calls.

  The batch goes in `parts` parts: by default as many as the plan ran one after another.
  """

  def __init__(self, taken: rerun.Taken, parts: int | None = None) -> None:
    assert taken.before and taken.after
    self._taken, self._after = taken, taken.after.weights
    if taken.model not in _PLAIN:
      model = taken.run.Build(taken.model.stage.Plain())
      _PLAIN[taken.model] = (
        model,
        batches.PerShape(functools.partial(_RowLoss, model), False),
      )
    self.model, self._row_loss = _PLAIN[taken.model]
    self._state = taken.before.Map(tf.convert_to_tensor)
    self._step = tf.constant(taken.step - 1, tf.int64)
    self.batch = batches.Fixed(taken.delivery.batch)
    rows, plan = base_input.NumRows(self.batch), self.model.task.params.train.plan
    count = min(rows, parts or plan.microbatches * plan.lanes)
    self._spans = microbatches.Spans(rows, count)
    self._sums: dict[range, list[tf.Tensor]] = {}  # Over the rows, as batch norm's are.

  @property
  def loss_name(self) -> str:
    return self.model.LearnersOf(self.batch)[0].loss_name

  def Run(self, see: Callable[[recording.RecordedCall], None]) -> dict[str, tf.Tensor]:
    """Shows each call, children first, and returns the gradients by path."""
    whole: list[gradients.Contribution] = []
    for span in self._spans:
      part = microbatches.Part.Of(self.batch.Transform(tf.convert_to_tensor), span)
      self._sums[span] = []
      with (
        recording.RecordCalls(self.model.task) as calls,
        live_model.BlamingTheConfig(),
      ):
        found = gradients.Differentiate(
          self.model,
          self._state,
          self._step,
          part.batch,
          rows=part.rows,
          all_sum=functools.partial(_Kept, self._sums[span]),
        )
      whole = [gradients.Combine([*whole, found])]
      for call in calls:  # One that was traced, as in a loop, has no values.
        if not any(map(tf.is_symbolic_tensor, call.outputs)):
          see(call)
    total: dict[str, tf.Tensor] = {}
    for mean in whole[0].grads.values():
      total |= {path: x + total.get(path, 0.0) for path, x in mean.values.items()}
    return total

  def Layers(self) -> dict[str, Sizes]:
    """Returns them by path, in the order in which their calls end."""
    squares: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(2))

    def See(call: recording.RecordedCall) -> None:
      for x in [x for x in call.outputs if x.shape.rank > 1][:1]:
        squares[call.layer.path] += _SumOfSquares(x), x.shape.num_elements()

    grads = {path: _SumOfSquares(x) for path, x in self.Run(See).items()}
    updates = {
      path: _SumOfSquares(_Wide(self._after[path]) - _Wide(x))
      for path, x in self._state.weights.items()
      if path in grads
    }
    layers, found = {x.path: x for x in self.model.task.Layers()}, {}
    for path in dict.fromkeys([*squares, *layers]):
      total, count = squares.get(path, (0, 0))
      own = [w.path for w in layers[path].Weights() if w.path in grads]
      norms = (
        math.sqrt(sum(x[k] for k in own)) if own else None for x in (grads, updates)
      )
      if count or own:
        found[path] = Sizes(math.sqrt(total / count) if count else None, *norms)
    return found

  def WhyNotFinite(self) -> str:
    step = self._taken.step - 1
    return diagnosis.Diagnose(self.model, self._state, step, self.batch)

  def Examples(self) -> list[dict[str, Any]]:
    """Returns each example with its loss, the worst first. Call `Run` before.

    Each runs alone in its row, with the masks and batch statistics that the step had.
    """
    found, weights = [], [self._state.weights[path] for path in self.model.weights]
    for batch, row, about in self._Alone():
      sums = next(x for span, x in self._sums.items() if row in span)
      inputs = NestedMap(batch=base_input.SliceRows(batch, row, row + 1), sums=sums)
      inputs.update(row=np.int64(row), step=self._step, weights=weights)
      with live_model.BlamingTheConfig():
        loss, weight = map(float, self._row_loss(inputs))
      found.append({'loss': loss if weight else None, 'weight': weight} | about)
    return sorted(found, key=_Badness, reverse=True)

  def _Alone(self) -> Iterator[tuple[NestedMap, int, dict[str, Any]]]:
    """Yields a batch with a row that holds one example alone, that row, and the example."""
    delivery = self._taken.delivery
    if not (delivery.contents and exclusion.CanRebuild(delivery)):
      for row in range(base_input.NumRows(self.batch)):
        pairs = base_input.SliceRows(self.batch, row, row + 1).FlattenItems()
        shown = {k: summary.Summarize(x[0] if np.ndim(x) else x) for k, x in pairs}
        yield self.batch, row, _About(row, None, None, shown, list(shown))
      return
    made_of, places = delivery.contents, collections.Counter[int]()
    turns: dict[int, list[contents.Item]] = collections.defaultdict(list)
    for item in made_of.items:
      if item not in made_of.excluded:
        turns[places[item.row]].append(item)
        places[item.row] += 1
    texts = [k for k, f in made_of.features.items() if f.is_tokens or f.is_string]
    has_strings = any(made_of.features[k].is_string for k in texts)
    texts = [k for k in texts if made_of.features[k].is_string == has_strings]
    for items in turns.values():
      batch = batches.Fixed(made_of.Without(set(made_of.items) - set(items)))
      for item in items:
        shown = made_of.Shown(item)
        yield batch, item.row, _About(item.row, item.file, item.line, shown, texts)


def _RowLoss(
  model: live_model.LiveModel, inputs: NestedMap
) -> tuple[tf.Tensor, tf.Tensor]:
  theta, sums = (
    model.Theta(dict(zip(model.weights, inputs.weights, strict=True))),
    iter(inputs.sums),
  )
  metrics, _ = gradients.CallTask(
    model.task,
    theta,
    inputs.step,
    inputs.batch,
    rows=context.Rows(inputs.row, 1),
    all_sum=lambda own: next(sums, own),
  )
  return metrics[model.LearnersOf(inputs.batch)[0].loss_name]


def _About(
  row: int, file: str | None, line: int | None, shown: dict[str, Any], texts: list[str]
) -> dict[str, Any]:
  strings = [shown[k].strip() for k in texts if isinstance(shown[k], str)]
  text = (
    ' | '.join(strings) if strings else ', '.join(f'{k} {x}' for k, x in shown.items())
  )
  return {'file': file, 'line': line, 'row': row, 'text': text, 'features': shown}


def _Badness(example: dict[str, Any]) -> float:
  loss = example['loss']
  return -math.inf if loss is None else math.inf if math.isnan(loss) else loss


def _Kept(kept: list[tf.Tensor], x: tf.Tensor) -> tf.Tensor:
  if not tf.is_symbolic_tensor(x):
    kept.append(x)
  return x


def _Wide(x: Any) -> tf.Tensor:
  return tf.cast(tf.convert_to_tensor(x), tf.float64)


def _SumOfSquares(x: Any) -> float:
  return float(tf.reduce_sum(tf.square(_Wide(x))))
