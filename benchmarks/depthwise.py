"""Times DepthwiseConv1DLayer against TensorFlow's op, forwards and backwards."""

import statistics
import timeit

from lingo import startup


def Main():
  startup.TuneProcess()
  import tensorflow as tf

  from lingo import layers

  layer = (
    layers.DepthwiseConv1DLayer.Params()
    .Set(input_dim=144, kernel_size=15)
    .Instantiate()
  )
  inputs = tf.random.normal([16, 100, 144]), tf.identity(layer.vars.w)
  ways = {
    'lingo': lambda x, w: layer.FProp(layer.MapWeights(lambda _: w), x)[0],
    'tf.nn': lambda x, w: tf.nn.depthwise_conv2d(x[:, :, None], w, [1] * 4, 'SAME'),
  }

  def Milliseconds(way, xla):
    @tf.function(jit_compile=xla, autograph=False)
    def Step(x, w):
      return tf.gradients(tf.reduce_sum(tf.square(way(x, w))), [x, w])

    times = timeit.repeat(lambda: Step(*inputs), number=1, repeat=16)
    return 1000 * statistics.median(times[1:])

  for xla in (True, False):
    for name, way in ways.items():
      print(f'{name}, XLA {"on" if xla else "off"}: {Milliseconds(way, xla):.1f} ms')


if __name__ == '__main__':
  Main()
