"""A convolutional image classifier."""

import math
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from lingo import config, core, errors, layers, metrics, model
from lingo.core import NestedMap
from lingo.model import inference
from lingo.tasks.image.frontend import Labeller


class Classifier(model.BaseTask):
  """Predicts `label [B]` from `image [B, H, W, C]`, whose pixels run from 0 to 255."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params().Delete('encoder', 'decoder')
    p.Define(
      'stack',
      [],
      'Convolutions and poolings, or other layers with OutShape, in order. '
      'The input channels of a filter_shape are filled in.',
    )
    p.Define('dropout_prob', 0.0, 'The dropout rate of the flattened features.')
    p.Define('hidden', layers.FeedForwardNet.Params(), 'Dense layers after the stack.')
    p.Define('softmax', layers.SimpleFullSoftmax.Params(), 'The output layer.')
    p.Define('top_k', 5, 'The k of the metric top_<k>_accuracy.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p, source = self.params, self.input_generator
    if p.top_k < 1:
      raise errors.ConfigError(f'top_k must be at least 1; got {p.top_k}.')
    self._class_names = source.class_names
    self._image_shape = tuple(source.params.image_shape)
    self._accuracies = {'accuracy': 1, f'top_{p.top_k}_accuracy': p.top_k}
    stack, shape = [], [1, *self._image_shape]
    for template in p.stack:
      stack.append(template.Copy())
      if 'filter_shape' in template:
        *window, _, channels = template.filter_shape
        stack[-1].filter_shape = (*window, shape[3], channels)
      shape = core.BuildModel(stack[-1], dry=True).OutShape(shape)
    self._width = math.prod(shape[1:])
    self.CreateChildren('stack', stack)
    self.CreateChild(
      'dropout', layers.DropoutLayer.Params().Set(keep_prob=1 - p.dropout_prob)
    )
    self.CreateChild('hidden', p.hidden.Copy().Set(input_dim=self._width))
    softmax = p.softmax.Copy().Set(
      input_dim=[self._width, *p.hidden.hidden_layer_dims][-1],
      num_classes=len(self._class_names),
    )
    self.CreateChild('softmax', softmax)

  def ComputePredictions(self, theta: NestedMap, input_batch: NestedMap) -> tf.Tensor:
    """Returns the features `[B, D]` that the softmax reads."""
    x = tf.cast(input_batch.image, self.params.dtype) / 127.5 - 1
    for layer, layer_theta in zip(self.stack, theta.stack, strict=True):
      x = tf.nest.flatten(layer.FProp(layer_theta, x))[0]  # Some add their paddings.
    x = self.dropout.FProp(theta.dropout, tf.reshape(x, [-1, self._width]))
    return self.hidden.FProp(theta.hidden, x)

  def ComputeLoss(
    self, theta: NestedMap, predictions: tf.Tensor, input_batch: NestedMap
  ) -> tuple[dict[str, Any], dict[str, tf.Tensor]]:
    labels, weights = input_batch.label, input_batch.weight
    out = self.softmax.FProp(
      theta.softmax, predictions, weights[:, None], labels[:, None]
    )
    rank = _Rank(out.logits, labels)
    results = {'loss': (out.avg_xent, out.total_weight)}
    for name, k in self._accuracies.items():
      right = tf.reduce_sum(tf.cast(rank < k, weights.dtype) * weights)
      total = tf.reduce_sum(weights)
      results[name] = tf.math.divide_no_nan(right, total), total
    return results, {'rank': rank, 'predicted': out.per_example_argmax}

  def Decode(self, input_batch: NestedMap) -> NestedMap:
    _, per_example = self.FPropTower(self.theta, input_batch)
    return NestedMap(per_example, name=input_batch.name, weight=input_batch.weight)

  def CreateDecoderMetrics(self) -> dict[str, Any]:
    return {name: metrics.AverageMetric() for name in self._accuracies}

  def PostProcessDecodeOut(
    self, decode_out_dict: Any, decode_metrics_dict: Mapping[str, Any]
  ) -> list[tuple[bytes, str]]:
    out, pairs = decode_out_dict, []
    for i in out.weight.nonzero()[0]:
      for name, k in self._accuracies.items():
        decode_metrics_dict[name].Update(float(out.rank[i] < k), out.weight[i])
      pairs.append((out.name[i], self._class_names[out.predicted[i]]))
    return pairs

  def Inference(self) -> dict[str, model.Subgraph]:
    def Classify(theta: NestedMap, image: tf.Tensor) -> dict[str, tf.Tensor]:
      features = self.ComputePredictions(theta, NestedMap(image=image))
      return inference.ClassFetches(self.softmax.Logits(theta.softmax, features))

    image = tf.TensorSpec([None, *self._image_shape], tf.uint8)
    return {'default': model.Subgraph(Classify, {'image': image})}

  def FrontendParams(self) -> config.InstantiableParams:
    return Labeller.Params().Set(
      image_shape=self._image_shape,
      class_names=self._class_names,
      white_level=getattr(self.input_generator.params, 'white_level', 0.0),
    )


def _Rank(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
  """Counts the classes ahead of the label. Ties go to the lower class, as in argmax."""
  classes = tf.range(logits.shape[1])
  is_label = tf.equal(classes, labels[:, None])
  own = tf.reduce_sum(core.ApplyPadding(~is_label, logits), 1, keepdims=True)
  behind = (logits < own) | (tf.equal(logits, own) & (classes >= labels[:, None]))
  return tf.reduce_sum(tf.cast(~behind, tf.int32), 1)
