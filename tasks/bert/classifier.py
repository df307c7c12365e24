"""Classification of a text, or of a pair of texts."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from lingo import config, errors, layers, metrics, model
from lingo.core import NestedMap
from lingo.model import inference
from lingo.tasks.bert import encoder, frontend


class Classifier(model.BaseTask):
  """Predicts `label [B]` from the vector of each row's first token."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params().Delete('decoder').Set(encoder=encoder.Encoder.Params())
    pooler = layers.FCLayer.Params().Set(activation='TANH')
    p.Define('pooler', pooler, "The projection of the first token's vector.")
    p.Define('dropout_prob', 0.0, 'The dropout rate of its output.')
    p.Define('softmax', layers.SimpleFullSoftmax.Params(), 'The output layer.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p, source = self.params, self.input_generator
    self._class_names = source.class_names
    if len(self._class_names) < 2:
      raise errors.ConfigError(
        f'A classifier needs two or more classes; there are {self._class_names}.'
      )
    width = p.encoder.model_dim
    vocab_size = p.encoder.vocab_size or source.tokenizer.vocab_size
    dropout = layers.DropoutLayer.Params().Set(keep_prob=1 - p.dropout_prob)
    softmax = p.softmax.Copy().Set(input_dim=width, num_classes=len(self._class_names))
    self.CreateChild('encoder', p.encoder.Copy().Set(vocab_size=vocab_size))
    self.CreateChild('pooler', p.pooler.Copy().Set(input_dim=width, output_dim=width))
    self.CreateChild('dropout', dropout)
    self.CreateChild('softmax', softmax)

  def ComputePredictions(self, theta: NestedMap, input_batch: NestedMap) -> tf.Tensor:
    """Returns the features `[B, D]` that the softmax reads."""
    b = input_batch
    x = self.encoder.FProp(theta.encoder, b.ids, b.paddings, b.type_ids)
    return self.dropout.FProp(theta.dropout, self.pooler.FProp(theta.pooler, x[:, 0]))

  def ComputeLoss(
    self, theta: NestedMap, predictions: tf.Tensor, input_batch: NestedMap
  ) -> tuple[dict[str, Any], dict[str, tf.Tensor]]:
    labels, weights = input_batch.label, input_batch.weight
    out = self.softmax.FProp(
      theta.softmax, predictions, weights[:, None], labels[:, None]
    )
    right = tf.cast(tf.equal(out.per_example_argmax, labels), tf.float32) * weights
    accuracy = tf.math.divide_no_nan(tf.reduce_sum(right), out.total_weight)
    results = {'loss': out.avg_xent, 'accuracy': accuracy}
    weighted = {name: (value, out.total_weight) for name, value in results.items()}
    return weighted, {'predicted': out.per_example_argmax}

  def Decode(self, input_batch: NestedMap) -> NestedMap:
    _, per_example = self.FPropTower(self.theta, input_batch)
    return NestedMap(per_example, **input_batch.GetSlice(['label', 'weight', 'text']))

  def CreateDecoderMetrics(self) -> dict[str, Any]:
    return {'accuracy': metrics.AverageMetric()}

  def PostProcessDecodeOut(
    self, decode_out_dict: Any, decode_metrics_dict: Mapping[str, Any]
  ) -> list[tuple[bytes, str]]:
    out, pairs = decode_out_dict, []
    for i in out.weight.nonzero()[0]:
      is_right = out.predicted[i] == out.label[i]
      decode_metrics_dict['accuracy'].Update(float(is_right), out.weight[i])
      pairs.append((out.text[i], self._class_names[out.predicted[i]]))
    return pairs

  def Inference(self) -> dict[str, model.Subgraph]:
    def Classify(theta: NestedMap, **feeds: tf.Tensor) -> dict[str, tf.Tensor]:
      features = self.ComputePredictions(theta, NestedMap(feeds))
      return inference.ClassFetches(self.softmax.Logits(theta.softmax, features))

    return {
      'default': model.Subgraph(Classify, encoder.FEEDS),
      **encoder.Embedding(self),
    }

  def FrontendParams(self) -> config.InstantiableParams:
    source = self.input_generator
    return frontend.Labeller.Params().Set(
      tokenizer=source.tokenizer.params,
      context=source.params.max_length,
      class_names=self._class_names,
      takes_pairs=bool(source.params.pair_column),
    )
