"""The cases from Lingvo 0.13.1's layers, in a graph and a session, as its trainer runs.

Its feed-forward layers keep their biases, and Adam has no weight decay.
"""

import sys

import lingvo.compat as tf
from absl import flags
from lingvo.core import batch_major_attention, layers, optimizer, py_utils

from steps import protocol


def Stack(case, name, hidden, activation, atten_dropout=0.0, **fields):
  p = batch_major_attention.StackedTransformerLayers.Params().Set(
    name=name,
    num_layers=case.layers,
    mdl_dim=case.width,
    hidden_dim=hidden,
    num_atten_heads=case.heads,
    final_layer_norm=True,
    **fields,
  )
  atten = p.transformer_layer_params_tpl.tr_atten_tpl
  atten.Set(atten_dropout_prob=atten_dropout, residual_dropout_prob=case.dropout)
  atten.atten_tpl.Set(use_bias=False, enable_per_dim_scale=False)
  p.transformer_layer_params_tpl.tr_fflayer_tpl.Set(
    activation=activation, residual_dropout_prob=case.dropout
  )
  return p.Instantiate()


def Dropout(case, x):
  p = layers.DropoutLayer.Params().Set(name='dropout', keep_prob=1 - case.dropout)
  return p.Instantiate().FPropDefaultTheta(x)


def Table(name, rows, width):
  init = tf.random_normal_initializer(stddev=0.02)
  return tf.get_variable(name, [rows, width], initializer=init)


def Gpt(case: protocol.Gpt):
  table = Table('table', case.vocab, case.width)
  positions = Table('positions', case.length, case.width)
  stack = Stack(case, 's', 4 * case.width, 'GELU', case.dropout, mask_self_atten=True)
  tokens = tf.placeholder(tf.int32, [case.batch, case.length + 1])
  x = Dropout(case, tf.gather(table, tokens[:, :-1]) + positions)
  x, _ = stack.FPropDefaultTheta(x, tf.zeros([case.batch, case.length]))
  logits = tf.matmul(tf.reshape(x, [-1, case.width]), table, transpose_b=True)
  losses = tf.nn.sparse_softmax_cross_entropy_with_logits(
    labels=tf.reshape(tokens[:, 1:], [-1]), logits=logits
  )
  variables = [table, positions, *stack.vars.Flatten()]
  return tf.reduce_mean(losses), variables, {tokens: case.Tokens()}


def Translator(case: protocol.Translator):
  table = Table('table', case.vocab, case.width)
  encoder = Stack(case, 'encoder', case.hidden, 'RELU')
  decoder = Stack(
    case, 'decoder', case.hidden, 'RELU', mask_self_atten=True, has_aux_atten=True
  )
  tokens = tf.placeholder(tf.int32, [3, case.batch, case.length])
  source, x = (
    Dropout(case, tf.gather(table, tokens[i]) * case.width**0.5 + case.Positions())
    for i in range(2)
  )
  paddings = tf.zeros([case.batch, case.length])
  encoded, _ = encoder.FPropDefaultTheta(source, paddings)
  x, _ = decoder.FPropDefaultTheta(x, paddings, encoded, paddings)
  logits = tf.matmul(tf.reshape(x, [-1, case.width]), table, transpose_b=True)
  variables = [table, *encoder.vars.Flatten(), *decoder.vars.Flatten()]
  loss = Smoothed(tf.reshape(tokens[2], [-1]), logits, 0.1)
  return loss, variables, {tokens: case.Tokens()}


def ConvNet(case: protocol.ConvNet):
  images = tf.placeholder(tf.uint8, [case.batch, 28, 28, 1])
  labels = tf.placeholder(tf.int32, [case.batch])
  x, variables = tf.cast(images, tf.float32) / 127.5 - 1, []
  for i, channels in enumerate(case.channels):
    if i:
      x = tf.nn.max_pool2d(x, 2, 2, 'SAME')
    conv = layers.Conv2DLayer.Params().Set(
      name=f'conv{i}', filter_shape=(3, 3, x.shape[3], channels), filter_stride=(1, 1)
    )
    conv = conv.Instantiate()
    x, _ = conv.FPropDefaultTheta(x)
    variables += conv.vars.Flatten()
  x = Dropout(case, tf.reshape(x, [case.batch, -1]))
  dense = layers.FeedForwardNet.Params().Set(
    name='dense',
    input_dim=x.shape[1],
    hidden_layer_dims=[case.hidden, 10],
    activation=['RELU', 'NONE'],
  )
  dense = dense.Instantiate()
  loss = Smoothed(labels, dense.FPropDefaultTheta(x), 0.05)
  variables = [v for v in variables + dense.vars.Flatten() if v.trainable]
  return loss, variables, dict(zip((images, labels), case.Examples(), strict=True))


def Smoothed(labels, logits, share):
  size = logits.shape[1]
  labels = tf.one_hot(labels, size, 1 - share + share / size, share / size)
  return tf.reduce_mean(
    tf.nn.softmax_cross_entropy_with_logits(labels=labels, logits=logits)
  )


def Main(case) -> None:
  protocol.TuneAllocator()
  flags.FLAGS(['', '--noenable_asserts', '--noenable_check_numerics'])
  with tf.Graph().as_default():
    py_utils.GetOrCreateGlobalStepVar()
    loss, variables, feed = globals()[type(case).__name__](case)
    grads = tf.gradients(loss, variables)
    if not isinstance(case, protocol.ConvNet):
      grads, _ = tf.clip_by_global_norm(grads, 1.0)
    pairs = py_utils.NestedMap(
      all=[py_utils.VarGrad(*pair) for pair in zip(variables, grads, strict=True)]
    )
    train = optimizer.Adam.Params().Set(beta2=0.99).Instantiate().Apply(1e-3, pairs)
    statistics = tf.get_collection(py_utils.BATCH_NORM_UPDATES)
    with tf.Session() as session:
      session.run(tf.global_variables_initializer())
      size = sum(v.shape.num_elements() for v in variables)
      protocol.Serve(lambda: session.run([loss, train, statistics], feed)[0], size)


if __name__ == '__main__':
  Main(protocol.CASES[sys.argv[1]])
