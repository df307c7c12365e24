"""A mixture of experts, in the place of a Transformer's feed-forward block.

Axes: G groups (the rows of a batch), S tokens, E experts, C slots, D and H widths.
"""

import math
from typing import Any

import tensorflow as tf

from lingo import config, core, errors
from lingo.core import NestedMap, ops
from lingo.layers import activations, gating
from lingo.layers.attention.blocks import FeedForwardBlock
from lingo.layers.dropout import DropoutLayer


class MoeFeedForwardLayer(FeedForwardBlock):
  """Sends each token to two of `num_experts` feed-forward nets of `hidden_dim`.

  Capacity is counted within a row, so splitting a batch changes nothing. Evaluation drops
  no token, so that decoding step by step equals the full pass.
  """

  MIXES_DTYPES = True
  FRESH_WEIGHTS = ('router',)

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('num_experts', 8, 'How many experts there are.')
    p.Define(
      'capacity_factor', 1.25, "An expert's slots in training, over an even share."
    )
    p.Define('aux_loss_weight', 0.01, 'Weighs the loss that evens out the load.')
    p.Define('gated', False, 'Whether the hidden layer is `activation(x·w) * (x·v)`.')
    p.Define('use_bias', True, 'Whether the experts have biases.')
    return p

  def _CreateBranch(self) -> None:
    p = self.params
    if p.num_experts < 2 or not p.capacity_factor > 0:
      raise errors.ConfigError(
        'A mixture needs two or more experts, and some capacity.'
      )
    self._activation = activations.GetActivation(p.activation)
    self.CreateChild(
      'dropout', DropoutLayer.Params().Set(keep_prob=1 - p.relu_dropout_prob)
    )

  def _CreateLayerVariables(self) -> None:
    p = self.params
    router = core.WeightParams(
      [p.input_dim, p.num_experts], p.params_init, p.dtype, [core.TABLE]
    )
    self.CreateVariable('router', router)
    init = p.params_init.Copy()
    if 'fan' in init.method or 'xavier' in init.method:  # Fans would count all experts.
      init.scale *= math.sqrt(p.num_experts)
    shapes = {'wi': [p.input_dim, p.hidden_dim], 'wo': [p.hidden_dim, self.output_dim]}
    for name, shape in (shapes | ({'wv': shapes['wi']} if p.gated else {})).items():
      axes = ('hidden', None) if name == 'wo' else (None, 'hidden')
      weight = core.WeightParams(
        [p.num_experts, *shape], init, p.dtype, axes=('experts', *axes)
      )
      self.CreateVariable(name, weight)
    biases = {'bi': p.hidden_dim, 'bo': self.output_dim} if p.use_bias else {}
    for name, size in biases.items():
      zero = core.WeightInit.Constant(0.0)
      hidden = 'hidden' if name == 'bi' else None
      bias = core.WeightParams(
        [p.num_experts, size], zero, p.dtype, [core.TABLE], axes=('experts', hidden)
      )
      self.CreateVariable(name, bias)

  def WeightsFrom(self, old: NestedMap) -> dict[str, tf.Tensor]:
    """For `Replace`: every expert starts as the dense block, so its outputs are the same."""
    if 'fflayer' not in old:
      return {}
    first, second = old.fflayer.fc
    dense = {'wi': first.w, 'wo': second.w} | (
      {'wv': old.gate.w} if 'gate' in old else {}
    )
    if self.params.use_bias:
      dense['bi'] = first.get('b', 0 * first.w[0])
      dense['bo'] = second.get('b', 0 * second.w[0])
    return {name: tf.stack([x] * self.params.num_experts) for name, x in dense.items()}

  def _Capacity(self, tokens: Any) -> Any:
    p = self.params
    share = 1.0 if self.do_eval else min(1.0, 2 * p.capacity_factor / p.num_experts)
    if tf.is_tensor(tokens):
      return tf.cast(tf.math.ceil(tf.cast(tokens, tf.float64) * share), tf.int32)
    return math.ceil(tokens * share)

  def _Branch(
    self, theta: NestedMap, x: tf.Tensor, paddings: tf.Tensor | None
  ) -> tf.Tensor:
    p = self.params
    groups, tokens = core.GetShape(x, 2)
    logits = tf.einsum('gsd,de->gse', *ops.Operands('softmax', x, theta.router))
    routes = gating.Top2Gating(logits, paddings, self._Capacity(tokens))
    self._Report(routes, groups)
    x = _AtExperts(_AtTokens(ops.Einsum('gsec,gsd->gecd', routes.dispatch, x)))

    def Biased(y: tf.Tensor, name: str) -> tf.Tensor:
      return ops.Add(y, theta[name][:, None]) if p.use_bias else y

    hidden = self._activation(Biased(ops.Einsum('gecd,edh->gech', x, theta.wi), 'bi'))
    if p.gated:
      hidden *= ops.Einsum('gecd,edh->gech', x, theta.wv)
    hidden = self.dropout.FProp(theta.dropout, hidden)
    out = Biased(ops.Einsum('gech,ehd->gecd', hidden, theta.wo), 'bo')
    return ops.Einsum('gsec,gecd->gsd', routes.combine, _AtTokens(_AtExperts(out)))

  def _Report(self, routes: gating.Gating, groups: Any) -> None:
    p, groups = self.params, tf.cast(groups, routes.aux_loss.dtype)
    core.AddAuxLoss(
      'moe/aux_loss', p.aux_loss_weight * routes.aux_loss * groups, groups
    )
    choices = tf.reduce_sum(routes.chosen)
    load = tf.math.divide_no_nan(routes.chosen * p.num_experts, choices)  # 1 is even.
    kept = tf.math.divide_no_nan(tf.reduce_sum(routes.dispatch), choices)
    core.AddMetric('moe/dropped', 1 - kept, choices)
    core.AddMetric('moe/least_load', tf.reduce_min(load), choices)
    core.AddMetric('moe/greatest_load', tf.reduce_max(load), choices)
    core.AddMetric(
      'moe/unused_experts',
      tf.reduce_sum(tf.cast(tf.equal(load, 0), load.dtype)),
      choices,
    )


def _AtTokens(x: tf.Tensor) -> tf.Tensor:
  """On a mesh, has `[G, E, C, D]` lie with the rows that its tokens come from."""
  return core.NameAxes(x, ('batch',))


def _AtExperts(x: tf.Tensor) -> tf.Tensor:
  """Has it lie with the experts. From one to the other is an all-to-all."""
  return core.NameAxes(x, ('batch', 'experts'))
