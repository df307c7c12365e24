"""A vector for each text."""

import tensorflow as tf

from lingo import config, errors, model
from lingo.core import NestedMap
from lingo.tasks.bert import encoder, frontend

_POOLINGS = ('mean', 'cls', 'max')


class SentenceEncoder(model.BaseTask):
  """Pools an encoder's outputs. To train one, a subclass defines `ComputeLoss`."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params().Delete('decoder').Set(encoder=encoder.Encoder.Params())
    p.Define('pooling', 'mean', "'mean' or 'max' over the tokens; or 'cls', the first.")
    p.Define('normalize', False, 'Whether a vector is scaled to length 1.')
    p.Define('max_length', 0, "Longer texts are cut. Default: the encoder's.")
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    if p.pooling not in _POOLINGS:
      raise errors.ConfigError(
        f'There is no pooling {p.pooling!r}.{errors.Suggest(str(p.pooling), _POOLINGS)}'
      )
    self.max_length = min(p.max_length or p.encoder.max_length, p.encoder.max_length)
    vocab_size = p.encoder.vocab_size or self.input_generator.tokenizer.vocab_size
    self.CreateChild('encoder', p.encoder.Copy().Set(vocab_size=vocab_size))

  def ComputePredictions(self, theta: NestedMap, input_batch: NestedMap) -> tf.Tensor:
    """Returns `[B, D]` for `ids`, `paddings` and `type_ids`."""
    p, b = self.params, input_batch
    x = self.encoder.FProp(theta.encoder, b.ids, b.paddings, b.type_ids)
    real = tf.cast(1 - b.paddings, x.dtype)[..., None]
    if p.pooling == 'mean':
      x = tf.math.divide_no_nan(tf.reduce_sum(x * real, 1), tf.reduce_sum(real, 1))
    elif p.pooling == 'max':
      x = tf.reduce_max(tf.where(real > 0, x, x.dtype.min), 1)
    else:
      x = x[:, 0]
    return tf.math.l2_normalize(x, -1) if p.normalize else x

  def Inference(self) -> dict[str, model.Subgraph]:
    def Embed(theta: NestedMap, **feeds: tf.Tensor) -> dict[str, tf.Tensor]:
      return {'embedding': self.ComputePredictions(theta, NestedMap(feeds))}

    return {'default': model.Subgraph(Embed, encoder.FEEDS)}

  def FrontendParams(self) -> config.InstantiableParams:
    tokenizer = self.input_generator.tokenizer.params
    return frontend.Embedder.Params().Set(tokenizer=tokenizer, context=self.max_length)
