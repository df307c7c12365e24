"""One large float32 matrix product in TensorFlow: the arithmetic this machine can do."""

import sys

import lingo
from steps import protocol


def Main(variant: str) -> None:
  lingo.TuneProcess()
  import tensorflow as tf

  x = tf.random.normal([protocol.PRODUCT_SIZE] * 2)
  product = tf.function(tf.matmul, jit_compile=variant == 'xla')
  protocol.Answer(lambda: product(x, x)[0, 0], 0)


if __name__ == '__main__':
  Main(sys.argv[2])
