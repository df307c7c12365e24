import numpy as np
import pytest

from lingo import optim
from lingo.errors import ConfigError

Group = optim.CompositeOptimizer.Group


def _AfterTwoSteps(run):
  for _ in range(2):
    run.Step(run.Random())
  return run


def test_the_first_group_that_selects_a_weight_trains_it(rig):
  shapes = {'enc.w': (3, 3), 'enc.b': (3,), 'dec.w': (3, 3)}
  groups = [
    Group(['enc.w'], optim.Muon.Params()),
    Group(['enc.*'], optim.SGD.Params(), 3.0),
  ]
  mixed = _AfterTwoSteps(
    rig(shapes, optimizer=optim.CompositeOptimizer.Params().Set(groups=groups))
  )
  for path, cls, rate in [
    ('enc.w', optim.Muon, 0.1),
    ('enc.b', optim.SGD, 0.3),
    ('dec.w', optim.AdamW, 0.1),
  ]:
    alone = _AfterTwoSteps(rig(shapes, optimizer=cls.Params(), learning_rate=rate))
    np.testing.assert_allclose(mixed.Value(path), alone.Value(path), atol=1e-6)


def test_a_group_must_select_something(rig):
  p = optim.CompositeOptimizer.Params().Set(groups=[Group(['x'], optim.SGD.Params())])
  with pytest.raises(ConfigError, match="'x' matches nothing"):
    rig({'w': (2,)}, optimizer=p)


@pytest.mark.parametrize('cls', [optim.Muon, optim.DistributedShampoo])
def test_all_but_hidden_matrices_go_to_adamw(rig, cls):
  shapes = {
    'emb.wm': (5, 3),
    'q.b': (2, 3),
    'gain': (),
    'v': (3,),
    'depthwise.w': (3, 1, 4, 1),
  }
  run = _AfterTwoSteps(rig(shapes, optimizer=cls.Params().Set(fallback_lr_scale=2.0)))
  adamw = _AfterTwoSteps(rig(shapes, optimizer=optim.AdamW.Params(), learning_rate=0.2))
  for path in shapes:
    np.testing.assert_array_equal(run.Value(path), adamw.Value(path))
