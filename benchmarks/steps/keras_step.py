"""The cases in Keras 3 on TensorFlow, through Keras's own training step."""

import sys

import keras
import tensorflow as tf
from keras import layers

from steps import protocol


class Embedding(layers.Layer):
  def __init__(self, case, positions=None, scale=1.0):
    super().__init__()
    self.table = self.add_weight((case.vocab, case.width), 'random_normal')
    if positions is None:
      positions = self.add_weight((case.length, case.width), 'random_normal')
    self.positions, self.scale = positions, scale

  def call(self, x, reverse=False):
    if reverse:
      return keras.ops.matmul(x, keras.ops.transpose(self.table))
    return keras.ops.take(self.table, x, 0) * self.scale + self.positions


def Norm(x, bias):
  return layers.LayerNormalization(epsilon=1e-5, center=bias)(x)


def Attend(case, x, source=None, causal=False, bias=False, dropout=0.0):
  attention = layers.MultiHeadAttention(
    case.heads, case.width // case.heads, dropout=dropout, use_bias=False
  )
  normed = Norm(x, bias)
  out = attention(normed, normed if source is None else source, use_causal_mask=causal)
  return x + layers.Dropout(case.dropout)(out)


def FeedForward(case, x, hidden, activation, bias):
  wide = layers.Dense(hidden, activation, use_bias=bias)(Norm(x, bias))
  return x + layers.Dropout(case.dropout)(layers.Dense(case.width, use_bias=bias)(wide))


def Smoothed(share):
  def Loss(labels, logits):
    labels = keras.ops.one_hot(keras.ops.cast(labels, 'int32'), logits.shape[-1])
    return keras.losses.categorical_crossentropy(labels, logits, True, share)

  return Loss


def Gpt(case: protocol.Gpt):
  ids, embedding = keras.Input([case.length], case.batch, 'int32'), Embedding(case)
  x = layers.Dropout(case.dropout)(embedding(ids))
  for _ in range(case.layers):
    x = Attend(case, x, causal=True, dropout=case.dropout)
    x = FeedForward(case, x, 4 * case.width, 'gelu', bias=False)
  model = keras.Model(ids, embedding(Norm(x, bias=False), reverse=True))
  optimizer = keras.optimizers.AdamW(1e-3, 0.1, beta_2=0.99, global_clipnorm=1.0)
  model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
  tokens = tf.constant(case.Tokens(), tf.int32)
  return model, (tokens[:, :-1], tokens[:, 1:])


def Translator(case: protocol.Translator):
  inputs = [keras.Input([case.length], case.batch, 'int32') for _ in range(2)]
  embedding = Embedding(case, tf.constant(case.Positions()), case.width**0.5)
  encoded, x = (layers.Dropout(case.dropout)(embedding(ids)) for ids in inputs)
  for _ in range(case.layers):
    encoded = Attend(case, encoded, bias=True)
    encoded = FeedForward(case, encoded, case.hidden, 'relu', bias=True)
  encoded = Norm(encoded, bias=True)
  for _ in range(case.layers):
    x = Attend(case, Attend(case, x, causal=True, bias=True), encoded, bias=True)
    x = FeedForward(case, x, case.hidden, 'relu', bias=True)
  model = keras.Model(inputs, embedding(Norm(x, bias=True), reverse=True))
  model.compile(keras.optimizers.Adam(1e-3, global_clipnorm=1.0), Smoothed(0.1))
  source, ids, labels = tf.constant(case.Tokens(), tf.int32)
  return model, ([source, ids], labels)


def ConvNet(case: protocol.ConvNet):
  parts = [keras.Input([28, 28, 1], case.batch, 'uint8'), layers.Rescaling(2 / 255, -1)]
  for channels in case.channels:
    parts += [layers.Conv2D(channels, 3, padding='same', use_bias=False)]
    parts += [layers.BatchNormalization(), layers.ReLU(), layers.MaxPool2D()]
  parts[-1:] = layers.Flatten(), layers.Dropout(case.dropout)
  model = keras.Sequential(
    [*parts, layers.Dense(case.hidden, 'relu'), layers.Dense(10)]
  )
  model.compile(keras.optimizers.Adam(1e-3), Smoothed(0.05))
  return model, tuple(map(tf.constant, case.Examples()))


def Main(case, variant: str) -> None:
  protocol.TuneAllocator()
  model, batch = globals()[type(case).__name__](case)
  model.optimizer.build(model.trainable_variables)
  step = tf.function(model.train_step, jit_compile=variant == 'xla')
  protocol.Serve(lambda: step(batch)['loss'], model.count_params())


if __name__ == '__main__':
  Main(protocol.CASES[sys.argv[1]], sys.argv[2])
