"""The same GPT from Lingvo 0.13.1's layers, in a graph and a session, as its trainer runs.

Its feed-forward layers keep their biases, and Adam has no weight decay.
"""

import sys

import lingvo.compat as tf
from lingvo.core import batch_major_attention, layers, optimizer, py_utils

from steps import protocol


def Stack(case: protocol.Gpt):
  p = batch_major_attention.StackedTransformerLayers.Params().Set(
    name='stack',
    num_layers=case.layers,
    mdl_dim=case.width,
    hidden_dim=4 * case.width,
    num_atten_heads=case.heads,
    mask_self_atten=True,
    final_layer_norm=True,
  )
  atten = p.transformer_layer_params_tpl.tr_atten_tpl
  atten.Set(atten_dropout_prob=case.dropout, residual_dropout_prob=case.dropout)
  atten.atten_tpl.Set(use_bias=False, enable_per_dim_scale=False)
  p.transformer_layer_params_tpl.tr_fflayer_tpl.Set(
    activation='GELU', residual_dropout_prob=case.dropout
  )
  return p.Instantiate()


def Main(case: protocol.Gpt) -> None:
  protocol.TuneAllocator()
  with tf.Graph().as_default():
    py_utils.GetOrCreateGlobalStepVar()
    init = tf.random_normal_initializer(stddev=0.02)
    table = tf.get_variable('table', [case.vocab, case.width], initializer=init)
    positions = tf.get_variable(
      'positions', [case.length, case.width], initializer=init
    )
    dropout = layers.DropoutLayer.Params().Set(
      name='dropout', keep_prob=1 - case.dropout
    )
    stack, tokens = Stack(case), tf.placeholder(tf.int32, [case.batch, case.length + 1])
    x = dropout.Instantiate().FPropDefaultTheta(
      tf.gather(table, tokens[:, :-1]) + positions
    )
    x, _ = stack.FPropDefaultTheta(x, tf.zeros([case.batch, case.length]))
    logits = tf.matmul(tf.reshape(x, [-1, case.width]), table, transpose_b=True)
    labels = tf.reshape(tokens[:, 1:], [-1])
    loss = tf.reduce_mean(
      tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
    )
    variables = [table, positions, *stack.vars.Flatten()]
    grads, _ = tf.clip_by_global_norm(tf.gradients(loss, variables), 1.0)
    pairs = py_utils.NestedMap(
      all=[py_utils.VarGrad(*pair) for pair in zip(variables, grads, strict=True)]
    )
    train = optimizer.Adam.Params().Set(beta2=0.99).Instantiate().Apply(1e-3, pairs)
    with tf.Session() as session:
      session.run(tf.global_variables_initializer())
      feed = {tokens: case.Tokens()}
      size = sum(v.shape.num_elements() for v in variables)
      protocol.Serve(lambda: session.run([loss, train], feed)[0], size)


if __name__ == '__main__':
  Main(protocol.CASES[sys.argv[1]])
