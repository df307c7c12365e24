"""Every layer against the values recorded from Lingvo."""

import json
import pathlib

import numpy as np
import pytest
import tensorflow as tf

from lingo import core, layers

_CASES = sorted((pathlib.Path(__file__).parents[1] / 'reference/layers').glob('*.json'))


def _Params(spec):
  values = {
    k: _Params(v) if isinstance(v, dict) else v for k, v in spec['params'].items()
  }
  return getattr(layers, spec['class']).Params().Set(**values)


def _Part(arrays, prefix):
  return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}


def _AssertClose(actual, expected):
  assert actual.keys() == expected.keys()
  for key, value in expected.items():
    found = tf.convert_to_tensor(actual[key])
    assert found.shape == value.shape, key
    np.testing.assert_allclose(found, value, rtol=1e-4, atol=1e-4, err_msg=key)


@pytest.mark.parametrize('file', _CASES, ids=lambda f: f.stem)
def test_layer_matches_lingvo(file):
  spec, arrays = json.loads(file.read_text()), dict(np.load(file.with_suffix('.npz')))
  layer = _Params(spec).Instantiate()
  assert {w.path: w.name for w in layer.Weights()} == spec['variables']
  values = {k: tf.constant(v) for k, v in _Part(arrays, 'theta/').items()}
  assert {w.path: w.shape for w in layer.Weights()} == {
    k: v.shape for k, v in values.items()
  }
  inputs = core.NestedMap(spec['literals'])
  for key, value in _Part(arrays, 'in/').items():
    inputs.Set(key, tf.constant(value))
  sources = {f'grad/{k}': values[k] for k in _Part(arrays, 'grad/')}
  sources |= {f'grad_in/{k}': inputs.GetItem(k) for k in _Part(arrays, 'grad_in/')}

  with tf.GradientTape() as tape, core.CallContext(is_eval=spec['is_eval']) as side:
    tape.watch(sources)
    result = layer.FProp(
      layer.MapWeights(lambda w: values[w.path]),
      *(inputs[name] for name in spec['args']),
      **{name: inputs[name] for name in spec['kwargs']},
    )
    parts = core.NestedMap(r=list(result) if isinstance(result, tuple) else [result])
    outputs = {
      k[2:].replace(']', '', 1): v for k, v in parts.FlattenItems() if v is not None
    }
    loss = tf.reduce_sum(outputs[spec['outputs'][0]] * arrays.get('probe', 0))

  _AssertClose(outputs, _Part(arrays, 'out/'))
  _AssertClose(tape.gradient(loss, sources), {k: arrays[k] for k in sources})
  _AssertClose(side.updates, _Part(arrays, 'updated/'))
