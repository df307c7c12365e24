"""The files of `clients` give in lingo, once ported, what they give in Lingvo 0.13.1.

`make test-peers` runs them in Lingvo too, which checks the recorded results.
"""

import json
import os
import pathlib
import subprocess

import pytest
import tensorflow as tf

_EACH = pytest.mark.parametrize(
  'name', ['graphs', 'inputs', 'schedules', 'layers', 'search']
)
_TOLERANCES = {'layers': (1e-4, 1e-5), 'search': (1e-4, 1e-5)}
_PRINT = (
  'import json, runpy, sys, lingvo.compat as tf; tf.flags.FLAGS.mark_as_parsed(); '
  'print(json.dumps(runpy.run_path(sys.argv[1])["Results"]()))'
)


def _Compare(found, reference, name):
  recorded = json.loads((reference / 'clients' / f'{name}.json').read_text())
  assert list(found) == list(recorded)
  for key, value in recorded.items():
    tf.nest.assert_same_structure(found[key], value)
    wanted = [
      pytest.approx(x, *_TOLERANCES.get(name, (1e-5, 1e-7)))
      if isinstance(x, float)
      else x
      for x in tf.nest.flatten(value)
    ]
    assert tf.nest.flatten(found[key]) == wanted, key


@_EACH
def test_lingo_gives_lingvos_results(client, reference, name):
  _Compare(client(name)['Results'](), reference, name)
  assert tf.executing_eagerly()


@pytest.mark.skipif(
  'LINGVO_PYTHON' not in os.environ, reason='`make test-peers` runs it'
)
@_EACH
def test_lingvo_gives_the_recorded_results(reference, name):
  file = pathlib.Path(__file__).parent / 'clients' / f'{name}.py'
  printed = subprocess.check_output([os.environ['LINGVO_PYTHON'], '-c', _PRINT, file])
  _Compare(json.loads(printed), reference, name)
