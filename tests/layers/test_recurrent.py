import numpy as np
import pytest
import tensorflow as tf

from lingo import core, layers

_X = np.random.default_rng(0).normal(size=[6, 2, 3]).astype(np.float32)
_REAL = np.zeros([6, 2, 1], np.float32)


class Penalised(layers.LSTMCellSimple):
  def FProp(self, theta, state0, inputs):
    core.AddAuxLoss('size', tf.reduce_sum(inputs.act[0] ** 2), 1.0)
    return super().FProp(theta, state0, inputs)


def _Rnn(cell=layers.LSTMCellSimple, width=4, zo_prob=0.0, **fields):
  cell = cell.Params().Set(num_input_nodes=3, num_output_nodes=width, zo_prob=zo_prob)
  return layers.FRNN.Params().Set(cell=cell, **fields).Instantiate()


@pytest.mark.parametrize('reverse', [False, True])
def test_packed_segments_equal_separate_runs(reverse):
  packed, plain = _Rnn(packed_input=True, reverse=reverse), _Rnn(reverse=reverse)
  ids = np.int32([1, 1, 2, 2, 2, 2])[:, None, None] + np.zeros_like(_REAL, np.int32)
  out, _ = packed.FPropDefaultTheta(_X, _REAL, segment_id=ids)
  parts = [plain.FPropDefaultTheta(_X[s], _REAL[s])[0] for s in (slice(2), slice(2, 6))]
  np.testing.assert_allclose(out, np.concatenate(parts), atol=1e-6)


def test_a_run_continues_from_its_state():
  rnn = _Rnn()
  _, state = rnn.FPropDefaultTheta(_X[:2], _REAL[:2])
  rest, _ = rnn.FPropDefaultTheta(_X[2:], _REAL[2:], state)
  np.testing.assert_allclose(rest, rnn.FPropDefaultTheta(_X, _REAL)[0][2:], atol=1e-6)


def test_zoneout_draws_a_new_mask_at_each_step():
  rnn = _Rnn(width=500, zo_prob=0.25)
  out = tf.function(rnn.FPropDefaultTheta, autograph=False)(_X, _REAL)[0].numpy()
  kept = out[1:] == out[:-1]
  assert kept.mean() == pytest.approx(0.25, abs=0.03)
  assert (kept[1:] & kept[:-1]).mean() == pytest.approx(0.25**2, abs=0.02)
  with core.SetEval(True):
    mean, plain = (x.FPropDefaultTheta(_X, _REAL)[0][0] for x in (rnn, _Rnn(width=500)))
  np.testing.assert_allclose(mean, 0.75 * plain, atol=1e-6)


@pytest.mark.parametrize('xla', [False, True])
def test_a_cells_auxiliary_loss_leaves_the_loop(xla):
  rnn = _Rnn(Penalised)

  @tf.function(jit_compile=xla, autograph=False)
  def Run(x):
    with tf.GradientTape() as tape, core.CallContext() as side:
      tape.watch(x)
      rnn.FPropDefaultTheta(x, _REAL)
      loss, _ = side.aux_losses['size']
    return loss, tape.gradient(loss, x)

  loss, grad = Run(tf.constant(_X))
  np.testing.assert_allclose(loss, np.sum(_X**2) / 6, rtol=1e-5)
  np.testing.assert_allclose(grad, _X / 3, atol=1e-6)
