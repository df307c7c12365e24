import gc
import weakref

import numpy as np
import pytest
import tensorflow as tf

import lingo
import toys
from lingo import errors, model
from lingo.runtime.state import growth
from lingo.runtime.state import saved as saved_lib
from lingo.runtime.storage import checkpoints


class Growing(toys.Lm):
  NUM_LAYERS = 3
  DROPOUT = 0.1
  GROWTH = {}  # noqa: RUF012

  def Task(self):
    p = super().Task()
    p.train.stages = [
      model.Stage(3, {'stack.num_layers': 2}),
      model.Stage(3, **self.GROWTH),
    ]
    p.train.Set(summary_interval_steps=1, save_max_to_keep=1)
    p.train.plan.xla = False
    p.eval.interval_steps = 0
    return p


@pytest.fixture(scope='module')
def corpus(tmp_path_factory):
  return toys.WriteCorpus(tmp_path_factory.mktemp('corpus') / 'train.txt')


@pytest.fixture(scope='module')
def unbroken(corpus, tmp_path_factory):
  return toys.Trained(
    tmp_path_factory.mktemp('unbroken'), None, Growing, datadir=corpus
  )


def Grown(session, **growth_fields):
  """The state before the boundary, the one grown from it, and both models."""
  run = session._run
  saved, (first, second) = run.directory.OpenCheckpoint(3), run.stages
  saved = saved_lib.StateOf(saved).Map(tf.convert_to_tensor)
  second.growth.Set(**growth_fields)
  old, new = run.Build(first), run.Build(second)
  return saved, growth.Grow(old, saved, new), old, new


def test_resumes_before_at_and_after_a_boundary(corpus, unbroken, tmp_path):
  for steps in (2, 3, 4, 99):
    lingo.Session(Growing, tmp_path, datadir=corpus).Train(steps)
  toys.AssertSameBits(toys.Saved(tmp_path), toys.Saved(unbroken.logdir))


def test_the_schedule_restarts_and_the_data_goes_on(unbroken):
  rates = [r['learning_rate'] for r in unbroken.History()]
  assert rates[:3] == rates[3:] and rates[0] < rates[1]
  batches = unbroken.task.input_generator.TrainBatches()
  assert (
    unbroken._run.directory.OpenCheckpoint().notes['data']
    == [next(batches) for _ in range(6)][-1].state
  )


def test_every_stage_stays_usable(unbroken, tmp_path):
  assert checkpoints.Steps(unbroken.logdir / 'train') == [3, 6]
  session = lingo.Session(logdir=unbroken.logdir)
  session.Restore(3)
  assert len(session.task.stack.x_layers) == 2 and session.Evaluate()['loss'] > 0
  assert lingo.Predictor(session.Export(tmp_path / 'e')).Predict(
    'a'
  ) == session.Predict('a')


def test_grows_by_stacking(unbroken):
  saved, grown, _, new = Grown(unbroken, carry_optimizer=False)
  assert grown.weights.keys() == new.weights.keys() and not grown.optimizer
  saved, grown, _, _ = Grown(unbroken, carry_optimizer=True)
  assert any(k.startswith('stack.x_layers[2]') for k in grown.optimizer['loss'])
  for key, value in grown.Leaves().items():
    source = key._replace(path=key.path.replace('x_layers[2]', 'x_layers[0]'))
    np.testing.assert_array_equal(value, saved.Leaves()[source])


def test_growth_can_preserve_the_function(unbroken):
  saved, grown, old, new = Grown(unbroken, preserve_function=True)
  with lingo.core.SetEval(True):
    before, after = (
      m.task.Logits(m.Theta(c.Map(tf.convert_to_tensor).weights), np.array([[3, 4, 5]]))
      for m, c in ((old, saved), (new, grown))
    )
  np.testing.assert_allclose(after, before, atol=1e-6)


def test_a_weight_without_a_source_must_be_declared_fresh(corpus, tmp_path):
  untied = {'changes': {'tie_embeddings': False}}
  with pytest.raises(
    errors.ConfigError, match=r'softmax.weight_0 is missing.*stages\[1\].fresh'
  ):
    toys.Trained(tmp_path, {'GROWTH': untied}, Growing, datadir=corpus)
  assert not checkpoints.Steps(tmp_path / 'train')
  session = lingo.Session(
    Growing,
    tmp_path,
    datadir=corpus,
    overrides={'GROWTH': untied | {'fresh': ['softmax']}},
  )
  session.Train(3)
  old_variable = weakref.ref(session.task.vars.emb.wm)
  session.Train(4)
  gc.collect()
  assert old_variable() is None
  assert 'softmax.weight_0' in toys.Weights(tmp_path)
