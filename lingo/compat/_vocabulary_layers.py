"""The layers of `lingvo.core.layers` that have a row or a column for each id."""

import math
from typing import Any

import tensorflow as tf

from lingo import config, core, errors, layers
from lingo.compat import _adapting, base_layer, py_utils, quant_utils
from lingo.core import NestedMap, ops
from lingo.layers import embedding


class SimpleEmbeddingLayer(
  quant_utils.QuantizableLayer,
  layers.SimpleEmbeddingLayer,
  adapts=layers.SimpleEmbeddingLayer,
):
  """lingo's, which always gathers."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    _adapting.DefineUnneeded(p, {'use_matmul': False, 'fprop_mode': None})
    _adapting.DefineRefused(p, use_3d_weight_tensor=False, apply_pruning=False)
    return p


class EmbeddingLayer(SimpleEmbeddingLayer):
  """A table in shards `var_0`, `var_1` and so on, to which the ids are dealt in turn."""

  MIXES_DTYPES = True
  MIN_PARAMS_PER_SHARD = 1024 * 256

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('max_num_shards', 0, 'The most shards.')
    _adapting.DefineUnneeded(p, {'on_ps': True})
    return p

  def _CreateLayerVariables(self) -> None:
    p = self.params
    if p.max_num_shards < 1:
      raise errors.ConfigError('EmbeddingLayer needs a max_num_shards of at least 1.')
    needed = math.ceil(p.vocab_size * p.embedding_dim / self.MIN_PARAMS_PER_SHARD)
    self._shards = [f'var_{i}' for i in range(max(1, min(p.max_num_shards, needed)))]
    shape = [math.ceil(p.vocab_size / len(self._shards)), p.embedding_dim]
    for name in self._shards:
      weight = core.WeightParams(
        shape, p.params_init, p.dtype, [core.TABLE], axes=('vocab', None)
      )
      self.CreateVariable(name, weight)

  def _Rows(self, theta: NestedMap, ids: tf.Tensor) -> tf.Tensor:
    p = self.params
    table = tf.stack([theta[name] for name in self._shards], 1)
    return embedding.LookUp(
      tf.reshape(table, [-1, p.embedding_dim])[: p.vocab_size], ids
    )


class SimpleFullSoftmax(
  quant_utils.QuantizableLayer,
  layers.SimpleFullSoftmax,
  adapts=layers.SimpleFullSoftmax,
):
  """lingo's. In the place of `chunk_size`, lingo has `SlicedSoftmax`."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('use_num_classes_major_weight', False, 'Whether a class has a row.')
    _adapting.DefineUnneeded(p, {'chunk_size': 0})
    _adapting.DefineRefused(p, logits_soft_max=0.0, bias_init=0, apply_pruning=False)
    return p

  @property
  def wm_transposed(self) -> bool:
    return self.params.use_num_classes_major_weight or super().wm_transposed


class FocalFullSoftmax(SimpleFullSoftmax):
  """Weighs each class's loss by `alpha·(1 - p)^gamma` (Lin et al., 2017)."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('focal_loss_alpha', None, 'If set, a weight for each class.')
    p.Define('focal_loss_gamma', None, 'If set, the exponent.')
    return p

  def _Loss(
    self, logits: tf.Tensor, labels: tf.Tensor, smoothing: float
  ) -> tuple[tf.Tensor, tf.Tensor]:
    alpha, gamma = self.params.focal_loss_alpha, self.params.focal_loss_gamma
    log_probs, xent = super()._Loss(logits, labels, smoothing)
    if alpha is not None or gamma:
      targets = self._Targets(labels, smoothing, logits.dtype)
      xent = py_utils.SoftmaxCrossEntropyFocalLoss(logits, None, targets, alpha, gamma)
    return log_probs, xent


class SharedSoftmaxLayer(base_layer.BaseLayer):
  """A softmax whose weights are an embedding too."""

  MIXES_DTYPES = True
  UNNAMED_CHILDREN = ('softmax',)

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('softmax', SimpleFullSoftmax.Params(), 'The softmax.')
    p.Define('input_dim', 0, 'The width of the input, and of an embedding.')
    p.Define('num_classes', 0, 'The number of classes.')
    p.Define('scale_sqrt_depth', False, 'Whether embeddings are times sqrt(input_dim).')
    p.Define('embedding_dim', 0, 'For code that expects an embedding to read.')
    p.Define('vocab_size', 0, 'The same.')
    _adapting.DefineUnneeded(p, {'chunk_size': 0})
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    sizes = {'input_dim': p.input_dim, 'num_classes': p.num_classes}
    self.CreateChild('softmax', p.softmax.Copy().Set(**sizes))

  def Logits(self, theta: NestedMap, *args: Any, **kwargs: Any) -> tf.Tensor:
    return self.softmax.Logits(theta.softmax, *args, **kwargs)

  def FProp(self, theta: NestedMap, *args: Any, **kwargs: Any) -> NestedMap:
    return self.softmax.FProp(theta.softmax, *args, **kwargs)

  def EmbLookup(self, theta: NestedMap, ids: tf.Tensor) -> tf.Tensor:
    p, table = self.params, self.softmax._Joined(theta.softmax, 'weight')
    table = table if self.softmax.wm_transposed else tf.transpose(table)
    return embedding.LookUp(table, ids) * (
      p.input_dim**0.5 if p.scale_sqrt_depth else 1
    )


class ConvSoftmax(quant_utils.QuantizableLayer):
  """Logits alone, through an optional narrow layer. Weights are filters of width 1."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('input_dim', 0, 'The width of the input.')
    p.Define('hidden_dim', 0, 'If set, the width of a projection before the logits.')
    p.Define('num_classes', 0, 'The number of classes.')
    return p

  def _CreateLayerVariables(self) -> None:
    p, zero = self.params, core.WeightInit.Constant(0.0)
    shapes = {'w_proj': [1, p.input_dim, p.hidden_dim]} if p.hidden_dim else {}
    shapes['w'] = [1, p.hidden_dim or p.input_dim, p.num_classes]
    for name, shape in shapes.items():
      self.CreateVariable(name, core.WeightParams(shape, p.params_init, p.dtype))
    self.CreateVariable('b', core.WeightParams([p.num_classes], zero, p.dtype))

  def Logits(self, theta: NestedMap, inputs: tf.Tensor) -> tf.Tensor:
    x = ops.MatMul(inputs, theta.w_proj[0]) if self.params.hidden_dim else inputs
    return ops.Add(ops.MatMul(x, theta.w[0]), theta.b)


class UniformLabelSmoother(base_layer.BaseLayer):
  """Turns ids into probabilities, of which the other classes share `uncertainty`."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('num_classes', 0, 'The number of classes.')
    p.Define('uncertainty', 0.1, 'What the right class gives up.')
    _adapting.DefineRefused(p, uncertainty_larger=0.1, token_id_uncertainty_larger=None)
    return p

  def FProp(
    self, theta: NestedMap, target_paddings: Any, target_labels: Any, target_ids: Any
  ) -> tf.Tensor:
    p = self.params
    values = 1.0 - p.uncertainty, p.uncertainty / (p.num_classes - 1)
    probs = tf.one_hot(target_labels, p.num_classes, *values)
    return tf.cast(probs, py_utils.FPropDtype(p))
