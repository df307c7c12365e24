"""Once each batch shape has been seen, nothing is compiled or traced again."""

import pytest
import tensorflow as tf
from rewrite_toys import P

import families
import layer_specimens
import lingo
from lingo import core, rewrites
from lingo.core import compilations
from lingo.testing import subject

SLOW = pytest.mark.slow
LAYER = 'TransformerLayer'
REWRITES = {
  'plain': [],
  'outline': [f'--outline={LAYER}'],
  'outline_all': ['--outline=**.x_layers[*].**'],
  'loop': [f'--loop={LAYER}'],
  'recompute': [f'--recompute={LAYER}'],
  'checkpoints': ['--recompute_checkpoints=**.x_layers[0]'],
  'expand': [f'--expand={LAYER}'],
  'replace': ['--replace softmax=SlicedSoftmax,serialization_factor=2'],
  'fp16': ['--precision=fp16-o2'],
  'together': [f'--outline={LAYER}', f'--recompute={LAYER}', '--precision=bf16-o1'],
  'loop+outline': [f'--loop={LAYER}', '--outline=MultiHeadedAttention'],
}
PLANS = {
  'whole': [],
  'lanes': ['lanes=2'],
  'microbatches': ['microbatches=2'],
  'replicas': ['replicas=2'],
  'stages': ['stages=2', 'microbatches=2'],
}
UNDER_EVERY_PLAN = ('outline', 'loop', 'together')


def test_the_count_sees_compilations_that_need_no_trace():
  function = tf.function(lambda n: tf.reduce_sum(tf.range(n)), jit_compile=True)
  totals = [compilations.Count()]
  for n in 1, 1, 2, 1:
    function(tf.constant(n))
    totals.append(compilations.Count())
  start, first, same, other, again = totals
  assert start.xla_modules < first.xla_modules < other.xla_modules
  assert start.trace_microseconds < first.trace_microseconds == other.trace_microseconds
  assert (same, again) == (first, other)


def AssertSettles(folder, name, settings, shapes_seen_by=2):
  family = families.FAMILIES[name]
  family.write(folder)
  quiet = ['task.train.plan.xla=True', 'task.eval.interval_steps=0']
  quiet += ['task.eval.decode_interval_steps=0']
  session = lingo.Session(
    family.model,
    folder / 'run',
    datadir=folder,
    overrides=[*family.Overrides(folder), *quiet, *settings],
  )
  start = compilations.Count()
  session.Train(shapes_seen_by)
  settled = compilations.Count()
  assert settled.xla_modules > start.xla_modules
  session.Train(shapes_seen_by + 4)
  assert compilations.Count() == settled


@pytest.mark.parametrize(
  ('rewrite', 'plan'),
  [
    pytest.param(r, p, marks=[] if (r, p) == ('outline', 'whole') else SLOW)
    for r in REWRITES
    for p in (PLANS if r in UNDER_EVERY_PLAN else ['whole'])
    if (r, p) != ('loop', 'stages')  # XLA refuses that pair.
  ],
)
def test_a_run_settles(tmp_path, rewrite, plan):
  settings = ['NUM_LAYERS=2', 'DROPOUT=0.1', *REWRITES[rewrite]]
  settings += [f'task.train.plan.{setting}' for setting in PLANS[plan]]
  AssertSettles(tmp_path, 'lm', settings, shapes_seen_by=1)


@SLOW
@pytest.mark.parametrize(
  ('name', 'settings'),
  [
    ('mt', [f'--outline={LAYER}', 'input.num_buckets=2']),
    ('image', ['--outline=Conv2DLayer,PoolingLayer']),
    ('classifier', [f'--outline={LAYER}']),
  ],
)
def test_other_tasks_settle(tmp_path, name, settings):
  AssertSettles(tmp_path, name, settings, shapes_seen_by=30)


class Measurer(core.BaseLayer):
  def FProp(self, theta, x):
    return 2 * x, tf.shape(x)


def test_a_shape_that_an_outlined_layer_returns_stays_constant():
  layer = core.BuildModel(Measurer.Params(), [P(rewrites.Outline, select='Measurer')])

  @tf.function(jit_compile=True, autograph=False)
  def Run(x):
    y, shape = layer.FProp(layer.theta, x)
    return tf.reshape(y, tf.reverse(shape, [0]))

  Run(tf.zeros([2, 3]))
  settled = compilations.Count()
  assert Run(tf.ones([2, 3])).shape == [3, 2]
  assert compilations.Count() == settled


@SLOW
@pytest.mark.parametrize('specimen', layer_specimens.SPECIMENS, ids=str)
def test_no_outlined_layer_makes_constants_of_its_inputs(specimen):
  outline = P(rewrites.Outline, select=specimen.params.cls.__name__)
  x = subject.Subject(specimen, [outline])
  run = tf.function(x.Everything, jit_compile=True, autograph=False)
  run(x.values, x.inputs)
  moved = {k: 2 * v if v.dtype.is_floating else v for k, v in x.values.items()}
  settled = compilations.Count()
  run(moved, specimen.Draw(seed=1))
  assert compilations.Count() == settled
