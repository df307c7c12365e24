"""A stage's task with its variables: weights, and all that training adds to them."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import tensorflow as tf

from lingo import core, errors, optim
from lingo.core import intercept
from lingo.model import settings, stages
from lingo.runtime import checkpoints, loss_scale

Tensors = dict[str, tf.Tensor]

_log = logging.getLogger(__name__)


@contextlib.contextmanager
def BlamingTheConfig() -> Iterator[None]:
  """Reports a wrong shape, type or value inside a layer as a mistake in the config."""
  try:
    yield
  except errors.UserError:
    raise
  except (ValueError, TypeError, AttributeError, tf.errors.InvalidArgumentError) as e:
    if not (layer := intercept.BlamedLayer(e)):
      raise
    message = getattr(e, 'message', str(e)).split(" for '{{node")[0].strip()
    raise errors.ConfigError(
      f'In the layer {layer}: {message}{intercept.UserLine(e)}'
    ) from e


class LiveModel:
  """Starts as a dry build; `Load` makes the variables.

  Attributes:
    variables: Every variable, by its key in a checkpoint.
    shard: On a mesh, makes the variable of a key from its value. To read such a variable
      is to gather it, which all workers must do together.
  """

  def __init__(self, stage: stages.ResolvedStage) -> None:
    self.stage = stage
    with BlamingTheConfig():
      self.task = core.BuildModel(stage.task, dry=True)
    self.weights: dict[str, core.Weight] = {w.path: w for w in self.task.Weights()}
    self.variables: dict[str, tf.Variable] = {}
    self.shard: Callable[[str, tf.Tensor], Any] | None = None

  @functools.cached_property
  def learners(self) -> list[optim.Learner]:
    learners = [p.Instantiate() for p in settings.LearnerParams(self.task.params.train)]
    for learner in learners:
      learner.Bind(list(self.weights.values()))
    return learners

  def InitialTrainingState(self, values: Mapping[str, tf.Tensor]) -> Tensors:
    """Returns optimizer state, averages and the loss scale, by checkpoint key."""
    state = loss_scale.InitialState() if self.task.scales_loss else {}
    for learner in self.learners:
      prefix = OptimizerPrefix(learner)
      state |= {prefix + k: v for k, v in learner.InitState(values).items()}
      if self.task.params.train.ema_decay:
        paths = [w.path for w in learner.weights]
        state |= {f'ema/{k}': tf.cast(values[k], tf.float32) for k in paths}
    return state

  def Load(self, checkpoint: checkpoints.Checkpoint, training: bool) -> None:
    """Sets every variable from `checkpoint`.

    Args:
      checkpoint: Must hold each weight. Training state that it lacks starts afresh.
      training: Whether to load more than the weights and their averages.
    """
    values = checkpoint.Weights()
    if problems := [
      m for k, w in self.weights.items() if (m := Mismatch(w, k, values))
    ]:
      raise errors.ConfigError(
        f'The checkpoint of step {checkpoint.step} does not fit the model: '
        f'{Listed(problems)}. To reuse part of it, start a new run with '
        'task.train.warm_start.'
      )
    for path, weight in self.weights.items():
      if self.shard:
        self.variables[path] = self.shard(path, tf.cast(values[path], weight.dtype))
      elif weight.variable is None:
        self.variables[path] = weight.Materialize(values[path])
      else:
        weight.variable.assign(tf.cast(values[path], weight.dtype))
    saved = checkpoint.tensors
    if training:
      state = self.InitialTrainingState(values)
      kept = {k for k, x in state.items() if k in saved and saved[k].shape == x.shape}
      state |= {k: saved[k] for k in kept}
      new = [k for k in state if k not in kept and not k.endswith('/master')]
      if new and any(k.startswith('optimizer/') for k in saved):
        _log.info(f'Not in the checkpoint, and so starting afresh: {Listed(new)}.')
    else:
      averaged = self.task.params.train.ema_decay
      state = {k: x for k, x in saved.items() if averaged and k.startswith('ema/')}
    for key in self.variables.keys() - self.weights.keys() - state.keys():
      del self.variables[key]
    for key, value in state.items():
      if key in self.variables:
        self.variables[key].assign(value)
      elif self.shard:
        self.variables[key] = self.shard(key, value)
      else:
        owner = self.weights.get(self.OwnerOf(key))
        with tf.device(owner and owner.device):
          self.variables[key] = tf.Variable(value, trainable=False)

  def OwnerOf(self, key: str) -> str:
    """Returns the path of the weight that a variable belongs to, or ''."""
    return next((part for part in key.split('/')[-2:] if part in self.weights), '')

  def Snapshot(self) -> Tensors:
    """Returns every variable's value. TensorFlow copies one only when it next changes."""
    return {key: tf.convert_to_tensor(v) for key, v in self.variables.items()}

  def EvalValues(self) -> Tensors:
    """Returns the weights to evaluate, by path: the averages, where there are any."""
    return {
      path: tf.cast(
        tf.convert_to_tensor(self.variables.get(f'ema/{path}', self.variables[path])),
        weight.dtype,
      )
      for path, weight in self.weights.items()
    }

  def Theta(self, values: Mapping[str, Any]) -> core.NestedMap:
    return self.task.MapWeights(lambda weight: values[weight.path])


def Mismatch(
  weight: core.Weight | tf.Variable, key: str, saved: Mapping[str, Any]
) -> str | None:
  """Says why `saved[key]` cannot be the value of `weight`, if it cannot."""
  if key not in saved:
    return f'{key} is missing'
  if tuple(saved[key].shape) != tuple(weight.shape):
    return f'{key} is {list(saved[key].shape)} there and {list(weight.shape)} here'
  return None


def OptimizerPrefix(learner: optim.Learner) -> str:
  return f'optimizer/{learner.params.name}/'


def Listed(items: list[str], most: int = 5) -> str:
  more = f'; and {len(items) - most} more' if len(items) > most else ''
  return '; '.join(items[:most]) + more
