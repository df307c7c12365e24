import numpy as np
import pytest
import tensorflow as tf

from lingo import core, optim
from lingo.errors import ConfigError

_SGD = {'optimizer': optim.SGD.Params(), 'learning_rate': 1.0}
_PAIR = {'a': (2,), 'b': ()}
_GRADS = {'a': [3.0, 4.0], 'b': 12.0}  # Norms 5 and 12; 13 together.
_EVERY_OPTIMIZER = [
  optim.SGD.Params(),
  optim.Momentum.Params(),
  optim.Adagrad.Params(),
  optim.RMSProp.Params(),
  optim.Adam.Params(),
  optim.AdamW.Params(),
  optim.Adafactor.Params(),
  optim.Muon.Params(),
  optim.DistributedShampoo.Params().Set(root_interval_steps=2),
  optim.CompositeOptimizer.Params().Set(
    groups=[optim.CompositeOptimizer.Group(['a'], optim.Muon.Params())]
  ),
]
every_optimizer = pytest.mark.parametrize(
  'optimizer', _EVERY_OPTIMIZER, ids=lambda p: p.cls.__name__
)


def _Moves(run, grads, active=None):
  before = {k: run.Value(k) for k in grads}
  result = run.Step(grads, active)
  return np.hstack([(before[k] - run.Value(k)).ravel() for k in grads]), result


@pytest.mark.parametrize(
  ('fields', 'moves', 'scale'),
  [
    ({}, [3, 4, 12], 1),
    ({'clip_gradient_norm_to_value': 6.5}, [1.5, 2, 6], 0.5),
    ({'clip_gradient_norm_to_value': 99.0}, [3, 4, 12], 1),
    ({'clip_gradient_single_norm_to_value': 6.0}, [3, 4, 6], 1),
    ({'grad_norm_to_clip_to_zero': 13.0}, [0, 0, 0], 0),
    ({'grad_norm_to_clip_to_zero': 13.1}, [3, 4, 12], 1),
  ],
)
def test_clipping(rig, fields, moves, scale):
  run = rig(_PAIR, **_SGD, **fields)
  norm = np.linalg.norm([*run.Value('a'), run.Value('b')])
  got, result = _Moves(run, _GRADS)
  np.testing.assert_allclose(got, moves, atol=1e-5)
  assert result.finite
  assert {k: float(x) for k, x in result.metrics.items()} == pytest.approx(
    {
      'grad_norm/all': 13,
      'var_norm/all': norm,
      'grad_scale_all': scale,
      'has_nan_or_inf': 0,
      'lr_schedule': 1,
      'learning_rate': 1,
    }
  )


@pytest.mark.parametrize('bad', [np.nan, np.inf])
def test_reports_gradients_that_are_not_finite(rig, bad):
  result = rig(_PAIR, jit=True).Step({**_GRADS, 'b': bad})
  assert not result.finite
  assert result.metrics['has_nan_or_inf'] == 1


def test_penalties_skip_norms_and_untouched_rows(rig):
  shapes = {'w': (2,), 'norm': (2,), 'emb': (2, 1)}
  run = rig(shapes, **_SGD, l2_regularizer_weight=0.5, l1_regularizer_weight=0.25)
  x = np.array([*run.Value('w'), 0, 0, 0, run.Value('emb')[1, 0]])
  got, result = _Moves(run, {'w': [1, 1], 'norm': [1, 1], 'emb': [[0], [1]]})
  np.testing.assert_allclose(
    got, np.add([1, 1, 1, 1, 0, 1], x / 2 + np.sign(x) / 4), atol=1e-6
  )
  assert float(result.metrics['l2_loss']) == pytest.approx(0.5 * (x**2).sum() / 2)
  assert float(result.metrics['l1_loss']) == pytest.approx(0.25 * abs(x).sum())


@every_optimizer
def test_an_idle_weight_is_as_if_the_step_never_happened(rig, optimizer):
  shapes = {'a': (4, 3), 'c': (4, 3)}
  idle, plain = (rig(shapes, optimizer=optimizer) for _ in range(2))
  for _ in range(3):
    grads = plain.Random()
    plain.Step(grads)
    result = idle.Step({**grads, 'a': np.full((4, 3), np.nan)}, {'a': False})
    assert result.finite
    assert float(result.metrics['grad_norm/all']) == pytest.approx(
      np.linalg.norm(grads['c'])
    )
    idle.Step(grads, {'a': True})
  np.testing.assert_array_equal(idle.Value('a'), plain.Value('a'))
  assert (idle.state['a/count'], idle.state['c/count']) == (3, 6)


@every_optimizer
def test_compiled_steps_descend_and_resume_exactly(rig, optimizer):
  shapes = {'a': (4, 2, 3), 'emb': (5, 2), 'b': (3,), 'gain': ()}
  first, second = (rig(shapes, jit=True, optimizer=optimizer) for _ in range(2))
  assert first.learner.optimizer.compilable
  start = {k: np.linalg.norm(first.Value(k)) for k in shapes}
  first.Step({k: np.zeros(shape) for k, shape in shapes.items()})
  for step in range(4):
    if step == 2:
      second.values = first.values
      second.state = {
        k: tf.constant(x.numpy()) for k, x in reversed(first.state.items())
      }
    for run in [first, second][: 1 + step // 2]:
      run.Step({k: run.Value(k) for k in shapes})
  for k in shapes:
    assert np.linalg.norm(first.Value(k)) < start[k]
    np.testing.assert_array_equal(first.Value(k), second.Value(k))


@every_optimizer
def test_state_shapes_come_without_allocating(rig, optimizer):
  run = rig({'a': (4, 3), 'b': (3,)}, optimizer=optimizer)
  specs = {w.path: w.spec for w in run.weights}
  traced = tf.function(run.learner.InitState, autograph=False).get_concrete_function(
    specs
  )
  after = run.Step(run.Random()).state
  assert {k: (x.shape, x.dtype) for k, x in traced.structured_outputs.items()} == {
    k: (x.shape, x.dtype) for k, x in after.items()
  }


@pytest.mark.parametrize('dtype', [tf.bfloat16, tf.float16])
def test_a_master_copy_keeps_steps_too_small_for_the_weight(rig, dtype):
  run = rig(
    {'w': ()}, dtype=dtype, optimizer=optim.Adam.Params(), learning_rate=1e-5, jit=True
  )
  start = run.Value('w')
  for _ in range(200):
    run.Step({'w': 1.0})
  assert {k: x.dtype for k, x in run.state.items()} == {
    'w/count': tf.int64,
    'w/m': tf.float32,
    'w/v': tf.float32,
    'w/master': tf.float32,
  }
  assert float(run.state['w/master']) == pytest.approx(start - 2e-3, abs=1e-5)
  assert run.values['w'] == tf.cast(run.state['w/master'], dtype)
  assert run.Value('w') < start


_MODEL = {'enc.w': (1,), 'enc.b': (1,), 'enc.moving': (1,), 'dec.w': (1,)}


@pytest.mark.parametrize(
  ('fields', 'paths'),
  [
    ({}, ['enc.w', 'enc.b', 'dec.w']),
    ({'freeze': ['enc.*']}, ['dec.w']),
    (
      {'bprop_variable_filter': '/enc', 'bprop_variable_exclusion': 'b/var$'},
      ['enc.w'],
    ),
    (
      {'freeze': ['enc.*'], 'optimizer': optim.AdamW.Params().Set(no_decay=['enc.w'])},
      ['dec.w'],
    ),
  ],
)
def test_chooses_weights(rig, fields, paths):
  assert [w.path for w in rig(_MODEL, **fields).learner.weights] == paths


@pytest.mark.parametrize(
  ('fields', 'message'),
  [
    ({'bprop_variable_filter': 'encoder'}, 'matches no variable'),
    ({'bprop_variable_exclusion': '*.w'}, 'not a regular expression'),
    ({'freeze': ['encoder.*']}, 'matches nothing'),
    ({'freeze': ['**']}, 'no weight to train'),
    ({'learning_rate': -1.0}, '0 or more'),
    (
      {'clip_gradient_norm_to_value': 1, 'clip_gradient_single_norm_to_value': 1},
      'Both',
    ),
  ],
)
def test_bad_fields(rig, fields, message):
  with pytest.raises(ConfigError, match=message):
    rig(_MODEL, **fields)


class _ThreeWeights(core.BaseLayer):
  def _CreateLayerVariables(self):
    one = core.WeightInit.Constant(1.0)
    self.CreateVariable('w', core.WeightParams([], one))
    self.CreateVariable('unused', core.WeightParams([], one))
    self.CreateVariable(
      'gain', core.WeightParams([], one, collections=[core.SKIP_LP_REGULARIZATION])
    )


def test_apply_in_a_graph():
  vmap = _ThreeWeights.Params().Set(name='layer').Instantiate().vars
  learner = optim.Learner.Params().Set(**_SGD, l2_regularizer_weight=0.5).Instantiate()

  def Step(x):
    return learner.Apply({'loss': (x * (vmap.w + vmap.gain), 1.0)}, vmap)[2]

  with pytest.raises(ConfigError, match=r'tf\.function'):
    Step(1.0)
  step = tf.function(Step, autograph=False)
  assert step(tf.constant(np.nan))['has_nan_or_inf'][0] == 1
  step(tf.constant(2.0))
  assert [float(v) for v in (vmap.w, vmap.gain, vmap.unused)] == [-1.5, -1, 1]


def test_get_trainable_variables():
  vmap = _ThreeWeights.Params().Set(name='layer').Instantiate().vars
  p = optim.Learner.Params().Set(
    bprop_variable_exclusion='layer/w/var', freeze=['gain']
  )
  assert list(p.Instantiate().GetTrainableVariables(vmap)) == ['unused']


@every_optimizer
@pytest.mark.parametrize(
  ('grad', 'commit_if'), [(np.nan, True), (1.0, False), (1.0, True)]
)
def test_commit_if(rig, optimizer, grad, commit_if):
  run = rig({'a': (4, 3), 'b': (3,)}, optimizer=optimizer)
  grads = {'a': tf.fill([4, 3], grad), 'b': tf.ones([3])}
  plain = run.update(run.values, grads, run.state, 0)
  got = run.update(run.values, grads, run.state, 0, commit_if=commit_if)
  expected = plain[:2] if commit_if and grad == 1 else (run.values, run.state)
  tf.nest.map_structure(np.testing.assert_array_equal, got[:2], expected)
