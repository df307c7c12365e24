"""The same GPT in Keras 3 on TensorFlow, through Keras's own training step."""

import sys

import keras
import tensorflow as tf
from keras import layers

from steps import protocol


class Embedding(layers.Layer):
  def __init__(self, case: protocol.Gpt):
    super().__init__()
    self.table = self.add_weight((case.vocab, case.width), 'random_normal')
    self.positions = self.add_weight((case.length, case.width), 'random_normal')

  def call(self, x, reverse=False):
    if reverse:
      return keras.ops.matmul(x, keras.ops.transpose(self.table))
    return keras.ops.take(self.table, x, 0) + self.positions


def Build(case: protocol.Gpt) -> keras.Model:
  def Norm(x):
    return layers.LayerNormalization(epsilon=1e-5, center=False)(x)

  ids, embedding = keras.Input([case.length], case.batch, 'int32'), Embedding(case)
  x = layers.Dropout(case.dropout)(embedding(ids))
  for _ in range(case.layers):
    attention = layers.MultiHeadAttention(
      case.heads, case.width // case.heads, dropout=case.dropout, use_bias=False
    )
    normed = Norm(x)
    x += layers.Dropout(case.dropout)(attention(normed, normed, use_causal_mask=True))
    hidden = layers.Dense(4 * case.width, 'gelu', use_bias=False)(Norm(x))
    x += layers.Dropout(case.dropout)(layers.Dense(case.width, use_bias=False)(hidden))
  return keras.Model(ids, embedding(Norm(x), reverse=True))


def Main(case: protocol.Gpt, variant: str) -> None:
  protocol.TuneAllocator()
  model, tokens = Build(case), tf.constant(case.Tokens(), tf.int32)
  optimizer = keras.optimizers.AdamW(1e-3, 0.1, beta_2=0.99, global_clipnorm=1.0)
  model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
  optimizer.build(model.trainable_variables)
  batch = tokens[:, :-1], tokens[:, 1:]
  step = tf.function(model.train_step, jit_compile=variant == 'xla')
  protocol.Serve(lambda: step(batch)['loss'], model.count_params())


if __name__ == '__main__':
  Main(protocol.CASES[sys.argv[1]], sys.argv[2])
