"""The masked language model."""

from typing import Any

import tensorflow as tf

from lingo import config, layers, model
from lingo.core import NestedMap
from lingo.tasks.bert import encoder, frontend


class MaskedLanguageModel(model.BaseTask):
  """Predicts `labels` at `positions`, under `weights`; all three are `[B, P]`."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params().Delete('decoder').Set(encoder=encoder.Encoder.Params())
    transform = layers.FCLayer.Params().Set(activation='GELU')
    p.Define('transform', transform, 'The projection before the output layer.')
    p.Define('softmax', layers.SimpleFullSoftmax.Params(), 'The tied output layer.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    width = p.encoder.model_dim
    vocab_size = p.encoder.vocab_size or self.input_generator.tokenizer.vocab_size
    softmax = p.softmax.Copy().Set(
      input_dim=width, num_classes=vocab_size, tied_to='encoder.emb.wm'
    )
    self.CreateChild('encoder', p.encoder.Copy().Set(vocab_size=vocab_size))
    self.CreateChild(
      'transform', p.transform.Copy().Set(input_dim=width, output_dim=width)
    )
    self.CreateChild('transform_ln', p.encoder.ln_tpl.Copy().Set(input_dim=width))
    self.CreateChild('softmax', softmax)

  def ComputePredictions(self, theta: NestedMap, input_batch: NestedMap) -> tf.Tensor:
    """Returns what the softmax reads: at `positions` if given, or else everywhere."""
    b = input_batch
    x = self.encoder.FProp(theta.encoder, b.ids, b.paddings, b.type_ids)
    if 'positions' in b:
      x = tf.gather(x, b.positions, batch_dims=1)
    x = self.transform.FProp(theta.transform, x)
    return self.transform_ln.FProp(theta.transform_ln, x)

  def ComputeLoss(
    self, theta: NestedMap, predictions: tf.Tensor, input_batch: NestedMap
  ) -> tuple[dict[str, Any], dict[str, tf.Tensor]]:
    labels, weights = input_batch.labels, input_batch.weights
    out = self.softmax.FProp(
      theta.softmax, predictions, weights[..., None], labels[..., None]
    )
    right = tf.cast(tf.equal(out.per_example_argmax, labels), tf.float32) * weights
    accuracy = tf.math.divide_no_nan(tf.reduce_sum(right), out.total_weight)
    results = {'loss': out.avg_xent, 'accuracy': accuracy}
    weighted = {name: (value, out.total_weight) for name, value in results.items()}
    return weighted, {'xent': out.per_example_xent}

  def Logits(self, theta: NestedMap, **inputs: tf.Tensor) -> tf.Tensor:
    """Returns `[B, T, V]` for `ids`, `paddings` and `type_ids`."""
    features = self.ComputePredictions(theta, NestedMap(inputs))
    return self.softmax.Logits(theta.softmax, features)

  def Inference(self) -> dict[str, model.Subgraph]:
    return {
      'default': model.Subgraph(
        lambda theta, **feeds: {'logits': self.Logits(theta, **feeds)}, encoder.FEEDS
      ),
      **encoder.Embedding(self),
    }

  def FrontendParams(self) -> config.InstantiableParams:
    source = self.input_generator
    return frontend.MaskFiller.Params().Set(
      tokenizer=source.tokenizer.params,
      context=self.params.encoder.max_length,
      mask_token=source.params.mask_token,
    )
