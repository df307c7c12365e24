"""What can be known of the GPU path without a GPU: TensorFlow's registry, and stand-ins."""

import json
import subprocess
import sys

import pytest
import tensorflow as tf

import lingo
import toys
from lingo import config
from lingo.config import overrides
from lingo.core import arrays, kernels, tf_internals
from lingo.model import experiment, stages
from lingo.runtime.analysis import probe
from lingo.runtime.parallel import devices, executors, plan
from lingo.runtime.state import live_model, sizes
from lingo.runtime.step import batches, flops, gradients, update

_RECIPES = [
  name
  for name, cls in config.GetAllRegisteredClasses().items()
  if cls.__module__.startswith('lingo.params.')
]
# Outside XLA, TensorFlow runs these on the host and copies their tensors. None is large.
_ON_THE_HOST = {'CTCLoss'}


def HasKernel(op_type, attributes, device):
  def Allows(constraint):
    given = attributes[constraint.name]
    return set(given.list.type or [given.type]) - {0} <= set(
      constraint.allowed_values.list.type
    )

  kinds = [device, 'DEFAULT'] if device == 'GPU' else [device]
  found = (kernel for kind in kinds for kernel in tf_internals.Kernels(op_type, kind))
  return any(all(map(Allows, kernel.constraint)) for kernel in found)


def IsOnGpu(dtype):
  """A variable of a dtype that has only the kernel for any device stays on the host."""
  found = tf_internals.Kernels('AssignVariableOp', 'GPU')
  return any(
    dtype.as_datatype_enum in kernel.constraint[0].allowed_values.list.type
    for kernel in found
  )


def Lacking(stage):
  """Traces a step as on a GPU; returns the variables and ops that could not be there."""
  model = live_model.LiveModel(stage)
  state = sizes.StateSpecs(model)._replace(
    weights={k: w.spec for k, w in model.weights.items()}
  )
  xla, batch = plan.TriesXla(model), batches.Numeric(probe.SampleBatch(stage, False))

  def Step(state, step, leaves):
    given = gradients.Differentiate(model, state, step, batch.Pack(leaves))
    return update.Update(model, state, step, given, {})

  leaves = [tf.TensorSpec(x.shape, x.dtype) for x in batch.Flatten()]
  step = tf.TensorSpec([], tf.int64)
  graph = executors.Function(Step, xla).get_concrete_function(state, step, leaves).graph
  ops = (inner for op in graph.get_operations() for inner in flops.Inside(op))
  kinds = {(op.type, str([x.dtype.name for x in op.inputs])): op for op in ops}
  return [
    *(str(k) for k, x in state.Leaves().items() if not IsOnGpu(x.dtype)),
    *(
      kind
      for kind, op in kinds.items()
      if op.type not in {'Placeholder', *(() if xla else _ON_THE_HOST)}
      and not HasKernel(op.type, op.node_def.attr, 'XLA_GPU_JIT' if xla else 'GPU')
    ),
  ]


@pytest.fixture
def gpu(monkeypatch):
  if not tf_internals.Kernels('MatMul', 'GPU'):
    pytest.skip('This build of TensorFlow has no GPU kernels.')
  monkeypatch.setattr(tf.config, 'get_visible_devices', lambda kind: ['a GPU'])


@pytest.mark.slow
@pytest.mark.parametrize('name', _RECIPES)
def test_every_variable_and_op_of_a_recipe_has_a_gpu_kernel(name, gpu):
  cls = config.GetClass(name)
  is_staged = len(stages.ResolveStages(experiment.ResolveExperiment(name))) > 1
  changes = {'NUM_LAYERS': 1} if hasattr(cls, 'NUM_LAYERS') and not is_staged else {}
  stage = stages.ResolveStages(
    experiment.ResolveExperiment(name, overrides.Collect(changes))
  )[0]
  assert probe.WithAssets(None, lambda: Lacking(stage)) == []


def test_that_check_can_fail(gpu):
  assert not HasKernel('CTCLoss', {}, 'XLA_GPU_JIT') and not IsOnGpu(tf.int32)


def test_the_workarounds_of_a_cpu_are_left_out(gpu, monkeypatch):
  stage = stages.ResolveStages(experiment.ResolveExperiment('image.mnist.LeNet5'))[0]

  def Choices():
    seen = []
    executors.Function(
      lambda: seen.append(kernels.UnderXlaOnCpu()), True
    ).get_concrete_function()
    return plan.TriesXla(live_model.LiveModel(stage)), *seen

  assert Choices() == (True, False)
  monkeypatch.undo()
  assert Choices() == (False, True)


def test_counts_of_32_bits_are_widened(tmp_path):
  toys.Trained(tmp_path / 'whole')
  toys.Trained(tmp_path / 'old', {'task.train.max_steps': 3})
  prefix = tmp_path / 'old/train/ckpt-00000003'
  tensors = arrays.ReadBundle(prefix)
  counts = {k: tf.cast(x, tf.int32) for k, x in tensors.items() if k.endswith('/count')}
  arrays.WriteBundle(prefix, tensors | counts)
  toys.Trained(tmp_path / 'old')
  found = toys.Saved(tmp_path / 'old')
  assert {found[key].dtype.name for key in counts} == {'int64'}
  toys.AssertSameBits(found, toys.Saved(tmp_path / 'whole'))


def test_devices_are_recorded_and_changes_noted(tmp_path, caplog, monkeypatch):
  toys.Trained(tmp_path, {'task.train.max_steps': 1})
  info = json.loads((tmp_path / 'run.json').read_text())
  assert (
    f'Running on {info["devices"]}.' in caplog.text and 'rounding' not in caplog.text
  )
  info['devices'], info['versions']['tensorflow'] = '8 x Other', '2.0'
  (tmp_path / 'run.json').write_text(json.dumps(info))
  (tmp_path / 'nvidia0').touch()
  monkeypatch.setattr(devices, '_GPU_FILES', str(tmp_path / 'nvidia[0-9]*'))
  monkeypatch.delenv('CUDA_VISIBLE_DEVICES', raising=False)
  toys.Trained(tmp_path, {'task.train.max_steps': 2})
  assert 'This run was on 8 x Other, so rounding may differ' in caplog.text
  assert (
    f'(tensorflow 2.0 is now {tf.__version__}), so rounding may differ' in caplog.text
  )
  assert 'a GPU that TensorFlow cannot use' in caplog.text


def test_determinism_is_asked_for_until_an_op_lacks_it(tmp_path, caplog, monkeypatch):
  call, seen = batches.PerShape.__call__, []

  def Refusing(self, inputs):
    seen.append(tf_internals.AsksForDeterminism())
    if seen[-1]:
      cause = 'Deterministic GPU implementation of unsorted segment reduction op not available.'
      raise tf.errors.UnimplementedError(None, None, cause)
    return call(self, inputs)

  monkeypatch.setattr(devices, 'GpuCount', lambda: 1)
  monkeypatch.setattr(batches.PerShape, '__call__', Refusing)
  try:
    session = lingo.Session(toys.Line, tmp_path)
    session.Train(2)
  finally:
    tf_internals.AskForDeterminism(False)
    tf.random.set_seed(None)
  assert seen[:3] == [True, False, False]
  assert 'no deterministic kernel' in caplog.text and 'unsorted segment' in caplog.text


@pytest.mark.slow
def test_a_session_starts_no_runtime_and_imports_no_jax_before_it_trains(tmp_path):
  code = (
    'import lingo, sys; lingo.TuneProcess(); '
    'changes = ["task.train.plan.workers=2"]; '
    f'lingo.Session("lm.text.Tiny", {str(tmp_path)!r}, overrides=changes); '
    'from tensorflow.python.eager import context; '
    'assert not context.context()._initialized and "jax" not in sys.modules'
  )
  subprocess.run([sys.executable, '-c', code], check=True, timeout=120)
