"""The rewrite that adds a teacher, and its term of the loss."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from lingo import config, core, errors, text
from lingo.core import NestedMap, building, context
from lingo.tasks.distillation import teachers


class _Logits(NamedTuple):
  values: tf.Tensor
  weights: tf.Tensor | None  # With the leading axes of `values`.


class Distill(core.Rewrite):
  """In training, mixes into `loss` the divergence from a frozen teacher's predictions.

  The teacher becomes the task's child `teacher`, and reads the student's batches.
  Evaluation, decoding and exports do not use it.
  """

  ORDER = building.PRECISION  # After the student has its shape.

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('teacher', None, 'The Params of a task, which say where its weights are.')
    p.Define(
      'weight', 0.5, "The teacher's share of the loss; the labels have the rest."
    )
    p.Define('temperature', 1.0, "Divides both models' logits.")
    p.Define(
      'logits_of', 'softmax', 'The path, in both, of the layer that gives logits.'
    )
    p.Define('tokenizer', None, "A pretrained teacher's, which the student must match.")
    p.Define('class_names', [], "A classifier's classes, which the student must match.")
    return p

  @classmethod
  def From(cls, source: str, student: config.Params) -> config.InstantiableParams:
    """Returns its Params for a teacher in `RUN` or `RUN@STEP`, or a pretrained one."""
    return cls.Params().Set(**cls.TeacherFields(str(source), student))

  TeacherFields = staticmethod(teachers.Fields)

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    if not p.teacher:
      raise errors.ConfigError(
        'Distill needs a teacher. Use Distill.From(SOURCE, task).'
      )
    if not (0 <= p.weight <= 1 and p.temperature > 0):
      raise errors.ConfigError(
        f'Distill needs a weight from 0 to 1 and a positive temperature; got {p.weight} '
        f'and {p.temperature}.'
      )
    self._seen: list[_Logits] | None = None

  def Finish(self, root: core.BaseLayer) -> None:
    p = self.params.teacher.Copy().Set(name='teacher')
    p.input = p.input or root.params.input
    self._root, self._teacher = root, building.AttachFrozen(root, 'teacher', p)
    first = self._teacher.Weights()[0]
    first.initial_value = functools.partial(self._AfterChecks, first.initial_value)
    classes = getattr(root.params.input, 'class_names', None)
    wanted = self.params.class_names
    if classes and wanted and _Folded(classes) != _Folded(wanted):
      raise errors.ConfigError(
        f"The teacher's classes are {wanted}, and the student's {list(classes)}. Give the "
        'student the same, in that order (CLASS_NAMES in the built-in experiment).'
      )

  def Settle(self, root: core.BaseLayer) -> None:
    """Its wrappers go outside all others."""
    for task in root, self._teacher:
      task.GetDescendant(self.params.logits_of).call_wrappers.append(self._Record)
    root.call_wrappers.append(self._Call)

  def Tolerance(self) -> None:
    return None

  def _AfterChecks(self, value: Callable[[], Any]) -> Any:
    """Runs once, as a new run reads a pretrained teacher."""
    if theirs := self.params.tokenizer:
      ours = self._root.input_generator.tokenizer
      with config.UseAssets(None):
        known = theirs.Instantiate().ToHuggingFace()['model']['vocab']
      is_alike = isinstance(ours, text.HuggingFaceTokenizer)
      if not (is_alike and ours.ToHuggingFace()['model']['vocab'] == known):
        raise errors.ConfigError(
          f'The teacher {theirs.source} has another vocabulary than the student. Give the '
          f'input pretrained.TokenizerParams({theirs.source!r}).'
        )
    return value()

  def _Record(
    self,
    proceed: Callable[..., Any],
    method: Any,
    theta: Any,
    /,
    *args: Any,
    **kwargs: Any,
  ) -> Any:
    result = proceed(theta, *args, **kwargs)
    if self._seen is not None and tf.is_tensor(result):
      self._seen.append(_Logits(result, None))
    elif self._seen is not None and isinstance(result, dict):
      logits = result.get('logits')
      if logits is None:  # A sliced softmax keeps none.
        logits = context.Current().layer.Logits(theta, (*args, kwargs.get('inputs'))[0])
      self._seen.append(_Logits(logits, result.get('per_example_weight')))
    return result

  def _WithLogits(self, call: Callable[[], Any]) -> tuple[Any, _Logits]:
    seen: list[_Logits] = []
    self._seen = seen
    try:
      result = call()
    finally:
      self._seen = None
    if len(seen) != 1:
      raise errors.ConfigError(
        f'Distill needs the layer {self.params.logits_of!r} to give logits once in a step, '
        f'not {len(seen)} times. Name another in `logits_of`.'
      )
    return result, seen[0]

  def _Call(
    self,
    proceed: Callable[..., Any],
    method: Any,
    theta: Any,
    /,
    *args: Any,
    **kwargs: Any,
  ) -> Any:
    if method.__name__ != 'FProp' or self._root.do_eval:
      return proceed(theta, *args, **kwargs)
    p, (batch,) = self.params, (*args, *kwargs.values())
    (metrics, per_example), ours = self._WithLogits(lambda: proceed(theta, batch))
    with core.SetEval(True):
      _, theirs = self._WithLogits(
        lambda: self._teacher.FPropTower(theta.teacher, batch)
      )
    if not ours.values.shape.is_compatible_with(theirs.values.shape):
      raise errors.ConfigError(
        f"The teacher's logits are {theirs.values.shape}, and the student's "
        f'{ours.values.shape}. They need the same classes and steps.'
      )
    student, teacher = (
      tf.nn.log_softmax(tf.cast(x, tf.float32) / p.temperature)
      for x in (ours.values, tf.stop_gradient(theirs.values))
    )
    each = tf.reduce_sum(tf.exp(teacher) * (teacher - student), -1)
    weights = self._Weights(batch, each) if ours.weights is None else ours.weights
    total = tf.reduce_sum(weights)
    divergence = tf.math.divide_no_nan(tf.reduce_sum(each * weights), total)
    loss, weight = metrics['loss']
    # The square keeps the gradient's size as the temperature changes.
    mixed = (1 - p.weight) * loss + p.weight * p.temperature**2 * divergence
    return metrics | {
      'loss': (mixed, weight),
      'label_loss': (loss, weight),
      'teacher_divergence': (divergence, total),
    }, per_example

  def _Weights(self, batch: NestedMap, each: tf.Tensor) -> tf.Tensor:
    """For a layer that gives no weights: the task's `LogitWeights`, or else its rows'."""
    if hasattr(type(self._root), 'LogitWeights'):
      return self._root.LogitWeights(batch)
    if each.shape.rank > 1:
      raise errors.ConfigError(
        f'To leave padding out of distillation, {type(self._root).__name__} must define '
        "LogitWeights(input_batch), with the logits' leading axes."
      )
    return tf.cast(batch.get('weight', tf.ones_like(each)), tf.float32)


def _Folded(names: Any) -> list[str]:
  return [str(name).casefold() for name in names]
