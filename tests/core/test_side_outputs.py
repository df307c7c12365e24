"""Side outputs that are made inside TensorFlow's control flow."""

import pytest
import tensorflow as tf

import families
import lingo
from lingo import core, errors


class Reporter(core.BaseLayer):
  def FProp(self, theta, x, emit):
    emit('size', x, 1.0)
    return x + 1


ENCLOSURES = {
  'loop': lambda fn, x: tf.while_loop(lambda y: y < 3, lambda y: [fn(y)], [x])[0],
  'cond': lambda fn, x: tf.cond(x < 3, lambda: fn(x) + 2, lambda: x),
  'function': lambda fn, x: tf.function(lambda y: fn(y) + 2, autograph=False)(x),
}


def Run(enclose, emit, is_eval, read):
  layer = Reporter.Params().Instantiate()

  @tf.function(autograph=False)
  def Outer(x):
    with core.CallContext(is_eval=is_eval) as side:
      y = enclose(lambda y: layer.FProp(layer.theta, y, emit), x)
      y = layer.FProp(layer.theta, y, emit)
      return y, (side.metrics | side.aux_losses if read else {})

  y, found = Outer(tf.constant(0.0))
  return float(y), {name: float(value) for name, (value, _) in found.items()}


@pytest.mark.parametrize('enclose', ENCLOSURES.values(), ids=ENCLOSURES)
def test_they_matter_only_if_they_are_read(enclose, caplog):
  assert Run(enclose, core.AddAuxLoss, True, read=False) == (4, {})
  assert not caplog.text
  assert Run(enclose, core.AddMetric, False, read=True) == (4, {'size': 3})
  assert caplog.text.count("the metric 'size' inside a tf.while_loop") == 1
  with pytest.raises(errors.ConfigError, match=r"loss 'size'.*training would miss"):
    Run(enclose, core.AddAuxLoss, False, read=True)


def test_a_context_opened_inside_hands_them_out():
  layer = Reporter.Params().Instantiate()

  def Body(x, total):
    with core.CallContext() as side:
      x = layer.FProp(layer.theta, x, core.AddAuxLoss)
    return x, total + side.aux_losses['size'][0]

  @tf.function(autograph=False)
  def Outer():
    with core.CallContext() as side:
      core.AddAuxLoss('all', tf.while_loop(lambda x, _: x < 4, Body, [0.0, 0.0])[1], 1)
    return side.aux_losses['all'][0]

  assert Outer() == 0 + 1 + 2 + 3


def test_a_mixture_of_experts_decodes(tmp_path, caplog):
  family = families.FAMILIES['lm']
  family.write(tmp_path)
  session = lingo.Session(
    'lm.text.Moe', tmp_path / 'run', datadir=tmp_path, overrides=family.Overrides('')
  )
  assert session.Decode('dev')['loss'] == pytest.approx(session.Evaluate('dev')['loss'])
  assert 'cannot leave' not in caplog.text
