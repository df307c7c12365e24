import gc
import subprocess
import sys

import pytest

from lingo import startup

_SCRIPT = """
import gc, sys
import lingo
lingo.TuneProcess()
assert 'keras' not in sys.modules and gc.isenabled()
import tensorflow as tf
dense = tf.keras.layers.Dense(3)
print(dense(tf.ones([2, 5])).shape, type(tf.keras.optimizers.get('adam')).__name__)
"""


@pytest.mark.slow
def test_keras_is_imported_only_when_it_is_used():
  done = subprocess.run([sys.executable, '-c', _SCRIPT], capture_output=True, text=True)
  assert done.stdout == '(2, 3) Adam\n', done.stderr


def test_the_collector_is_left_as_it_was_found():
  with pytest.raises(KeyError), startup.NoCollection():
    with startup.NoCollection():
      pass
    assert not gc.isenabled()
    raise KeyError
  assert gc.isenabled()
