"""Direct preference optimisation (Rafailov et al., 2023)."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from lingo import config, core, errors
from lingo.core import NestedMap, building
from lingo.layers import lora
from lingo.model import settings
from lingo.tasks.lm.chat import ChatModel


class PreferenceModel(ChatModel):
  """Trains on the batches of a `PreferenceInput`, against the model that it began as.

  If only adapters are trained, that reference is the same weights without them.
  Otherwise, and after a warm start, which may bring trained adapters, it is `reference`:
  a frozen copy of the initial weights.
  """

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('beta', 0.1, 'Scales the rewards. More keeps the model nearer its start.')
    return p

  @classmethod
  def _Rewrites(
    cls, params: config.Params, is_root: bool
  ) -> Sequence[config.InstantiableParams]:
    return [*super()._Rewrites(params, is_root), _Reference.Params()]

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    if not params.beta > 0:
      raise errors.ConfigError(f'beta must be positive; got {params.beta}.')

  def FPropTower(
    self, theta: NestedMap, input_batch: NestedMap
  ) -> tuple[dict[str, Any], dict[str, tf.Tensor]]:
    """`accuracy` is the share of pairs whose chosen reply has the greater reward."""
    b = input_batch
    both = tf.nest.map_structure(lambda *x: tf.concat(x, 0), b.chosen, b.rejected)
    with core.SetEval(True):
      if 'reference' in self.children:
        before = _LogProbs(self.reference, theta.reference, both)
      else:
        before = _LogProbs(self, _WithoutAdapters(theta), both)
    gains = _LogProbs(self, theta, both) - tf.stop_gradient(before)
    chosen, rejected = tf.split(self.params.beta * gains, 2)
    margin, total = chosen - rejected, tf.reduce_sum(b.weight)
    values = {
      'loss': tf.nn.softplus(-margin),
      'accuracy': tf.cast(margin > 0, tf.float32),
      'reward_chosen': chosen,
      'reward_rejected': rejected,
    }
    return {
      name: (tf.math.divide_no_nan(tf.reduce_sum(x * b.weight), total), total)
      for name, x in values.items()
    }, {'margin': margin}

  def DerivedMetrics(self, means: Mapping[str, float]) -> dict[str, float]:
    return {}

  def Decode(self, input_batch: NestedMap) -> NestedMap:
    return super().Decode(input_batch.chosen)


def _LogProbs(task: Any, theta: NestedMap, batch: NestedMap) -> tf.Tensor:
  """`[B]`: the log probability of each row's reply."""
  features = task.ComputePredictions(theta, batch)
  xent = task.ComputeLoss(theta, features, batch)[1]['xent']
  return -tf.reduce_sum(xent * batch.weights, 1)


def _WithoutAdapters(theta: NestedMap) -> NestedMap:
  return theta.TransformWithKey(
    lambda key, x: tf.zeros_like(x) if key.endswith('.lora_b') else x
  )


class _Reference(core.Rewrite):
  """Adds the frozen copy, once other rewrites have said what is trained."""

  ORDER = building.PRECISION

  def Finish(self, root: core.BaseLayer) -> None:
    own = {w.path: w for w in root.Weights()}
    adapters = {w for x in root.Layers() for w in lora.Adapters(x)}
    is_warm = settings.WarmStarts(root.params.train)
    if not is_warm and adapters.issuperset(w for w in own.values() if w.trainable):
      return
    p = ChatModel.Params()
    p.Set(**{k: x for k, x in root.params.Copy().IterParams() if k in p and k != 'cls'})
    p.rewrites = [x for x in p.rewrites if x.cls.ORDER == building.STRUCTURE]
    copy = building.AttachFrozen(root, 'reference', p.Set(name='reference'))
    for weight in copy.Weights():
      original = own[weight.path.replace('reference.', '', 1)]
      weight.initial_value = original.initial_value
