import importlib
import json
import pkgutil

import numpy as np
import pytest

import toys
from lingo import compat, config, errors, optim
from lingo.compat import base_input_generator, cluster_factory, model_registry, py_utils
from lingo.config import names


def test_each_reference_case_is_found_under_lingvos_module(reference):
  cases = [json.loads(file.read_text()) for file in reference.glob('layers/*.json')]
  for name in ('schedules', 'optimizers'):
    cases += json.loads((reference / f'functions/{name}.json').read_text())['cases']
  for case in cases:
    module = importlib.import_module(
      case['module'].replace('lingvo.core', 'lingo.compat')
    )
    assert getattr(module, case['class']).__name__ == case['class']


@pytest.mark.parametrize(
  'name',
  [
    m.name
    for m in pkgutil.iter_modules(compat.__path__)
    if m.name[0] != '_' and m.name != 'tf'
  ],
)
def test_a_module_has_what_it_exports_and_refuses_the_rest(name):
  module = importlib.import_module(f'lingo.compat.{name}')
  assert all(hasattr(module, export) for export in module.__all__)
  with pytest.raises(errors.UserError, match=f'lingo has no {name}.Nothing'):
    module.Nothing()


def test_a_missing_module_says_what_to_use():
  with pytest.raises(ImportError, match=r'no builder.*Builder'):
    from lingo.compat import builder  # noqa: F401


def test_structures_flatten_pack_and_transform():
  x = [py_utils.NestedMap(b=2, a=1), (3,)]
  assert py_utils.Flatten(x) == [1, 2, 3]
  assert py_utils.Pack(x, [2, 4, 6]) == py_utils.Transform(lambda a, b: a + b, x, x)


def test_a_task_is_built_and_run_as_lingvos_tests_do(ported):
  config.GetClass(ported)
  with cluster_factory.SetEval(True):
    task = (
      model_registry.GetParams('ported_tones.ToneNet', 'Test').Instantiate().GetTask()
    )
    assert not hasattr(task, 'loss')
    _, per_example = task.FPropDefaultTheta()
  np.testing.assert_allclose(task.loss, np.mean(per_example['xent']), rtol=1e-6)
  assert task.eval_metrics['num_samples_in_batch'][0] == 12
  with pytest.raises(errors.UserError, match=r'no BProp outside a tf\.Graph'):
    task.BProp()
  with pytest.raises(errors.UserError, match=r'no train_op\. A Session'):
    _ = task.train_op


def test_a_bprop_that_would_never_run_is_refused():
  class Custom(toys.Regression):
    def BProp(self):
      raise NotImplementedError

  with pytest.raises(errors.ConfigError, match='Custom defines BProp'):
    Custom.Params().Instantiate()


def test_an_eager_input_loses_no_item_and_mixes_as_it_did():
  numbers = iter(range(9))

  class Eager(base_input_generator.BaseInputGeneratorFromFiles):
    def _InputBatch(self):
      return py_utils.NestedMap(x=np.int32([next(numbers)]))

  assert next(Eager.Params().Instantiate().TrainBatches()).batch.x == [0]
  assert Eager.Params().use_within_batch_mixing


def test_an_adapter_does_not_make_a_name_ambiguous():
  assert importlib.import_module('lingo.compat.optimizer').DistributedShampoo
  assert names.FindConfigurable('DistributedShampoo', 'x') is optim.DistributedShampoo
