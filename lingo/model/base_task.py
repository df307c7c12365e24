"""`BaseTask`: the root layer of a model, with its loss and its decoding."""

import collections
import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from lingo import config, core, errors
from lingo.config import names
from lingo.core import NestedMap, context
from lingo.data import base_input
from lingo.model import settings

Metrics = dict[str, tuple[Any, Any]]

_TRAINS = 'A Session takes the steps: call its Train, and configure `train.learner`.'
_COMPUTED = 'FProp returns the metrics, and FPropDefaultTheta also keeps them here.'
_ELSEWHERE = {
  'BProp': _TRAINS,
  'train_op': _TRAINS,
  'learners': _TRAINS,
  'cluster': 'How a model runs is set in `train.plan`; for the mode, use `do_eval`.',
  'loss': _COMPUTED,
  'eval_metrics': _COMPUTED,
}


class NoDecodeError(errors.ConfigError):
  """A task that defines no `Decode` was asked to decode."""


class Decoded(NamedTuple):
  """The text file of a data set's outputs, and their key-value pairs."""

  decode_out_path: str
  decode_out: list[tuple[Any, Any]]


class BaseTask(core.BaseLayer):
  """Subclasses define `ComputePredictions` and `ComputeLoss`; the rest is optional.

  Attributes:
    TAKES_ANY_SHAPE: Set by a task that needs no static size of a batch. Evaluation and
      decoding are then traced once, not once for each shape.
    scales_loss: Set by a rewrite whose gradients need dynamic loss scaling.
  """

  TAKES_ANY_SHAPE = False
  scales_loss = False

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('input', None, "The training input. A Session puts the experiment's here.")
    p.Define('encoder', None, 'For a subclass to build.')
    p.Define('decoder', None, 'For a subclass to build.')
    p.Define('rewrites', [], 'Params of rewrites, which change how the model runs.')
    p.Define('train', settings.TrainParams(), 'How the task is trained.')
    p.Define('eval', settings.EvalParams(), 'Evaluation and decoding.')
    return p

  @classmethod
  def _Rewrites(
    cls, params: config.Params, is_root: bool
  ) -> Sequence[config.InstantiableParams]:
    return params.rewrites if is_root or params.train.applies_as_child else ()

  @classmethod
  def _InputFor(cls, p: config.Params, source: Any) -> Any:
    """Returns an input's config, with what it needs to know of the task `p`."""
    return source

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    settings.Check(self.params)
    self._assets = config.AssetsDir()
    if not names.IsBuiltIn(getattr(type(self), 'BProp', BaseTask).__module__):
      raise errors.ConfigError(
        f'{type(self).__name__} defines BProp, which lingo never calls. {_TRAINS}'
      )

  def __getattr__(self, name: str) -> Any:
    if name not in _ELSEWHERE or name in vars(self).get('_children', ()):
      return super().__getattr__(name)
    last = vars(self).get('_last_metrics')
    if last and name in ('loss', 'eval_metrics'):
      return last['loss'][0] if name == 'loss' else last
    raise errors.UnsupportedError(f'This task has no {name}. {_ELSEWHERE[name]}')

  def _Tasks(self) -> Mapping[str, 'BaseTask']:
    """Those that have learners, by their key in a batch; '' if it is all theirs."""
    return {'': self}

  # For subclasses to define.

  def ComputePredictions(self, theta: NestedMap, input_batch: NestedMap) -> Any:
    raise errors.ConfigError(f'{type(self).__name__} must define ComputePredictions.')

  def ComputeLoss(
    self, theta: NestedMap, predictions: Any, input_batch: NestedMap
  ) -> tuple[Metrics, Mapping[str, Any]]:
    """Returns `(value, weight)` metrics, `loss` among them, and per-example tensors."""
    raise errors.ConfigError(f'{type(self).__name__} must define ComputeLoss.')

  def CheckInput(self, name: str, source: Any) -> None:
    """Before training, warns of or refuses the examples of an input that it cannot use."""

  def AdjustGradients(self, vars_gradients: NestedMap) -> NestedMap:
    """Changes the `VarGrad` of each trained weight, before clipping."""
    return vars_gradients

  def Hooks(self) -> Sequence[Any]:
    """Returns the `lingo.runtime.Hook`s that training this task needs."""
    return ()

  def DerivedMetrics(self, means: Mapping[str, float]) -> dict[str, float]:
    """Returns metrics that are functions of whole means, as perplexity is of a loss."""
    return {}

  def Decode(self, input_batch: NestedMap) -> Mapping[str, Any]:
    """Returns tensors for `PostProcessDecodeOut`. It reads weights from `self.theta`."""
    raise NoDecodeError(f'{type(self).__name__} has no Decode. Use `lingo eval`.')

  def CreateDecoderMetrics(self) -> dict[str, Any]:
    """Returns new metric objects by name."""
    return {}

  def PostProcessDecodeOut(
    self, decode_out_dict: Mapping[str, Any], decode_metrics_dict: Mapping[str, Any]
  ) -> Iterable[tuple[Any, Any]] | None:
    """Updates the metrics from one batch of arrays; returns key-value pairs to save."""
    return None

  def DecodeFinalize(self, decode_finalize_args: Decoded) -> None:
    """Runs once a data set's outputs are written."""

  def Inference(self) -> Mapping[str, Any]:
    """Returns a `Subgraph`, or Lingvo's `(fetches, feeds)`, for each signature."""
    raise errors.ConfigError(
      f'{type(self).__name__} defines no Inference, so there is nothing to export or run.'
    )

  def FrontendParams(self) -> config.InstantiableParams | None:
    """Returns the config of a `Frontend`, if the task can go from text to text."""
    return None

  # Provided.

  def FPropTower(
    self, theta: NestedMap, input_batch: NestedMap
  ) -> tuple[Metrics, Mapping[str, Any]]:
    return self.ComputeLoss(
      theta, self.ComputePredictions(theta, input_batch), input_batch
    )

  def FProp(
    self, theta: NestedMap, input_batch: NestedMap
  ) -> tuple[Metrics, Mapping[str, Any]]:
    """Returns the task's and its layers' metrics. In training, `loss` includes the
    layers' auxiliary losses."""
    result = self.FPropTower(theta, input_batch)
    if not (isinstance(result, tuple) and len(result) == 2 and _ArePairs(result[0])):
      raise errors.ConfigError(
        f'{type(self).__name__}.ComputeLoss must return (metrics, per_example), where '
        "metrics is like {'loss': (value, weight)}."
      )
    side = context.Current().side
    assert side is not None
    aux_losses = side.aux_losses
    metrics = side.metrics | aux_losses | dict(result[0])
    if aux_losses and 'loss' in metrics and not self.do_eval:
      loss, weight = metrics['loss']
      extra = tf.add_n([value for value, _ in aux_losses.values()])
      metrics['loss'] = loss + tf.cast(extra, loss.dtype), weight
    rows = next(
      (core.GetShape(x)[0] for x in input_batch.Flatten() if base_input.HasRows(x)), 0
    )
    metrics.setdefault('num_samples_in_batch', (rows, 1.0))
    return metrics, result[1]

  def FPropDefaultTheta(self, input_batch: NestedMap | None = None) -> Any:
    result = self.FProp(self.theta, input_batch or self.GetInputBatch())
    self._last_metrics = result[0]
    return result

  def DecodeWithTheta(
    self, theta: NestedMap, input_batch: NestedMap
  ) -> Mapping[str, Any]:
    return self.Decode(input_batch)

  def CallWithTheta(
    self, theta: NestedMap, fn: Callable[..., Any], /, **kwargs: Any
  ) -> Any:
    """Returns `fn(theta, **kwargs)`, computed as a call of this task."""
    return fn(theta, **kwargs)

  def AddEvalMetric(self, name: str, value: Any, weight: Any) -> None:
    core.AddMetric(name, value, weight)

  def GetInputBatch(self) -> NestedMap:
    return self.input_generator.GetPreprocessedInputBatch()

  @property
  def global_step(self) -> tf.Tensor:
    return core.GetGlobalStep()

  @property
  def input_generator(self) -> Any:
    """The training input, and with it the tokenizer. Making it reads no data."""
    return self._input_generator

  @functools.cached_property
  def _input_generator(self) -> Any:
    if self.params.input is None:
      raise errors.ConfigError(f'{type(self).__name__} needs its `input` field set.')
    with config.UseAssets(self._assets), tf.init_scope():
      return self.params.input.Instantiate()


def Derived(task: BaseTask, means: Mapping[str, float]) -> dict[str, float]:
  """Returns a task's derived metrics, but for those that follow from an absent one."""
  given = collections.defaultdict(lambda: math.nan, means)
  derived = task.DerivedMetrics(given)
  is_whole = len(given) == len(means)
  return {k: x for k, x in derived.items() if is_whole or not math.isnan(x)}


def DecoderMetrics(task: BaseTask) -> dict[str, Any]:
  """Returns new metric objects: the task's own, and those of its `eval.metrics`."""
  chosen = {name: p.Instantiate() for name, p in task.params.eval.metrics.items()}
  return dict(task.CreateDecoderMetrics() or {}) | chosen


def _ArePairs(metrics: Any) -> bool:
  return isinstance(metrics, Mapping) and all(
    isinstance(pair, tuple | list) and len(pair) == 2 for pair in metrics.values()
  )
