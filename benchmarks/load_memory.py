"""The memory that loading a pretrained model takes, over a process that has TensorFlow.

python benchmarks/load_memory.py HuggingFaceTB/SmolLM2-135M-Instruct
"""

import argparse

import measuring

from lingo import startup


def Main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument('source', help="the model's name or folder")
  source = parser.parse_args().source
  startup.TuneProcess()
  import tensorflow as tf

  from lingo.tasks import pretrained

  p = pretrained.TaskParams(source)
  p.rewrites[0].all_frozen = True
  tf.Variable(0.0)  # Starts the runtime.
  empty, weights = measuring.PeakBytes(), p.Instantiate().Weights()
  size, growth = (
    sum(w.size * w.dtype.size for w in weights),
    measuring.PeakBytes() - empty,
  )
  print(
    f'weights {size / 1e6:.0f} MB; peak {growth / 1e6:.0f} MB over an empty '
    f'{empty / 1e6:.0f} MB: {growth / size:.2f} times'
  )


if __name__ == '__main__':
  Main()
