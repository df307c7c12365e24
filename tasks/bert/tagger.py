"""A tag for each word."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import config, errors, layers, metrics, model
from lingo.core import NestedMap
from lingo.metrics import spans
from lingo.model import inference
from lingo.tasks.bert import encoder, frontend


class Tagger(model.BaseTask):
  """Predicts `labels [B, T]` where `weights` is 1."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params().Delete('decoder').Set(encoder=encoder.Encoder.Params())
    p.Define('dropout_prob', 0.0, "The dropout rate of the encoder's output.")
    p.Define('softmax', layers.SimpleFullSoftmax.Params(), 'The output layer.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p, source = self.params, self.input_generator
    self._class_names = source.class_names
    if (count := len(self._class_names)) < 2:
      raise errors.ConfigError(f'A tagger needs two or more tags: {self._class_names}.')
    vocab_size = p.encoder.vocab_size or source.tokenizer.vocab_size
    dropout = layers.DropoutLayer.Params().Set(keep_prob=1 - p.dropout_prob)
    softmax = p.softmax.Copy().Set(input_dim=p.encoder.model_dim, num_classes=count)
    self.CreateChild('encoder', p.encoder.Copy().Set(vocab_size=vocab_size))
    self.CreateChild('dropout', dropout)
    self.CreateChild('softmax', softmax)

  def ComputePredictions(self, theta: NestedMap, input_batch: NestedMap) -> tf.Tensor:
    """Returns the features `[B, T, D]` that the softmax reads."""
    b = input_batch
    x = self.encoder.FProp(theta.encoder, b.ids, b.paddings, b.type_ids)
    return self.dropout.FProp(theta.dropout, x)

  def ComputeLoss(
    self, theta: NestedMap, predictions: tf.Tensor, input_batch: NestedMap
  ) -> tuple[dict[str, Any], dict[str, tf.Tensor]]:
    labels, weights = input_batch.labels, input_batch.weights
    known = weights * tf.cast(labels >= 0, weights.dtype)
    out = self.softmax.FProp(
      theta.softmax, predictions, known[..., None], tf.maximum(labels, 0)[..., None]
    )
    right = tf.cast(tf.equal(out.per_example_argmax, labels), tf.float32) * weights
    words = tf.reduce_sum(weights)
    return {
      'loss': (out.avg_xent, out.total_weight),
      'accuracy': (tf.math.divide_no_nan(tf.reduce_sum(right), words), words),
    }, {'predicted': out.per_example_argmax}

  def Decode(self, input_batch: NestedMap) -> NestedMap:
    _, per_example = self.FPropTower(self.theta, input_batch)
    return NestedMap(per_example, **input_batch.GetSlice(['weights', 'weight', 'text']))

  def CreateDecoderMetrics(self) -> dict[str, Any]:
    has_spans = all(x == 'O' or spans.IsInSpan(x) for x in self._class_names)
    if all(map(str.isdecimal, self._class_names)):
      errors.NoticeOnce(
        'The tags are numbers, so there is no span F1. Spell them as B-PER.'
      )
    more = {'span_f1': metrics.SpanF1Metric()} if has_spans else {}
    return {'accuracy': metrics.AverageMetric(), **more}

  def PostProcessDecodeOut(
    self, decode_out_dict: Any, decode_metrics_dict: Mapping[str, Any]
  ) -> list[tuple[str, str]]:
    out, pairs = decode_out_dict, []
    for i in out.weight.nonzero()[0]:
      words, wanted = json.loads(out.text[i])
      found = [self._class_names[x] for x in out.predicted[i][out.weights[i] > 0]]
      share = np.mean([a == b for a, b in zip(wanted, found, strict=True)])
      decode_metrics_dict['accuracy'].Update(share, len(words))
      if 'span_f1' in decode_metrics_dict:
        decode_metrics_dict['span_f1'].Update(wanted, found)
      tags = ' '.join(found)
      shown = inference.Shown.Of(tags, reference=' '.join(wanted), hypothesis=tags)
      pairs.append((' '.join(words), shown))
    return pairs

  def Inference(self) -> dict[str, model.Subgraph]:
    def Tag(theta: NestedMap, **feeds: tf.Tensor) -> dict[str, tf.Tensor]:
      features = self.ComputePredictions(theta, NestedMap(feeds))
      logits = self.softmax.Logits(theta.softmax, features)
      return {'logits': logits, 'labels': tf.argmax(logits, -1, tf.int32)}

    return {
      'default': model.Subgraph(Tag, encoder.FEEDS),
      **encoder.Embedding(self),
    }

  def FrontendParams(self) -> config.InstantiableParams:
    source = self.input_generator
    return frontend.WordLabeller.Params().Set(
      tokenizer=source.tokenizer.params,
      context=source.params.max_length,
      class_names=self._class_names,
    )
