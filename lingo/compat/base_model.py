"""`lingvo.core.base_model`."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from lingo import config, core, errors, model, optim, runtime
from lingo.compat import _adapting, _refusals, base_layer
from lingo.core import NestedMap, context
from lingo.model import settings
from lingo.model.base_task import Decoded as DecodeFinalizeArgs

__all__ = ['BaseTask', 'DecodeFinalizeArgs', 'MultiTaskModel', 'SingleTaskModel']
__getattr__ = _refusals.ForModule(__name__, __all__)

_UNNEEDED = {
  'start_up_delay_steps': 200,
  'tpu_steps_per_loop': 1000,
  'tpu_device_order_mode': None,
  'tpu_computation_shape': None,
  'enqueue_max_steps': -1,
  'async_checkpointing': True,
  'checkpoint_finite_check': False,
  'grad_aggregation_method': None,
  'gate_gradients': False,
  'colocate_gradients_with_ops': True,
  'learner_use_variable_scope': True,
}


class BaseTask(base_layer.BaseLayer, model.BaseTask, adapts=model.BaseTask):
  """`lingo.BaseTask`, with Lingvo's further hooks, and `BProp` for tests in a graph."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    _adapting.DefineUnneeded(p.train, _UNNEEDED)
    p.train.Define('vn_std', 0.0, "If set, the scale of the task's `vn`.")
    p.train.Define('vn_start_step', 200_000_000, 'The first step with that noise.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    if getattr(params.train, 'vn_std', 0):
      if params.vn.scale is not None:
        raise errors.ConfigError('Set train.vn_std or vn.scale, not both.')
      if not (params.vn.global_vn or params.vn.per_step_vn):
        errors.NoticeOnce(
          'train.vn_std has no effect without vn.global_vn or vn.per_step_vn.'
        )
      params = params.Copy()
      params.vn.Set(scale=params.train.vn_std, start_step=params.train.vn_start_step)
    super().__init__(params)
    self._added: dict[str, Any] = {}

  def __getattr__(self, name: str) -> Any:
    is_input = name == 'input' and name not in vars(self).get('_children', [name])
    return self.input_generator if is_input else super().__getattr__(name)

  # For subclasses to define.

  def FilterPerExampleTensors(
    self, per_example: Mapping[str, Any]
  ) -> Mapping[str, Any]:
    """Chooses those for `ProcessFPropResults`. That costs a second forward pass a step."""
    return {}

  def ProcessFPropResults(
    self, sess: Any, global_step: int, metrics: Any, per_example: Any
  ) -> None:
    """Runs after each training step. `sess` is None."""

  def Decode(self, input_batch: NestedMap) -> Mapping[str, Any]:
    if not self._Defines('DecodeWithTheta'):
      return super().Decode(input_batch)
    return self.DecodeWithTheta(self.theta, input_batch)

  def DecodeWithTheta(
    self, theta: NestedMap, input_batch: NestedMap
  ) -> Mapping[str, Any]:
    if not self._Defines('Decode'):
      return super().Decode(input_batch)
    return self.Decode(input_batch)

  # Provided.

  def Hooks(self) -> Sequence[Any]:
    return [_Processing()] if self._Defines('ProcessFPropResults') else []

  def AddPerExampleTensor(self, name: str, value: Any) -> None:
    self._added[name] = value

  def FProp(self, theta: NestedMap, input_batch: NestedMap) -> Any:
    self._added = {}
    metrics, per_example = super().FProp(theta, input_batch)
    return metrics, {
      **(per_example or {}),
      **self._added,
    } if self._added else per_example

  def FPropDefaultTheta(self, input_batch: NestedMap | None = None) -> Any:
    if context.Current().side is not None:
      return super().FPropDefaultTheta(input_batch)
    batch = input_batch or self.GetInputBatch()
    with core.CallContext(seed=self.params.random_seed) as self._side:
      result = super().FPropDefaultTheta(batch)
    self.per_example_tensors = result[1]
    return result

  @functools.cached_property
  def learners(self) -> list[optim.Learner]:
    return [p.Instantiate() for p in settings.LearnerParams(self.params.train)]

  def BProp(self) -> None:
    """After `FPropDefaultTheta` in a graph, makes `train_op`, which takes one step."""
    if tf.executing_eagerly() or '_side' not in vars(self):
      raise errors.UnsupportedError(
        'This task has no BProp outside a tf.Graph, or before FPropDefaultTheta. A Session '
        'takes the steps: call its Train.'
      )
    if self.params.train.ema_decay:
      errors.NoticeOnce('BProp keeps no averages: train.ema_decay is for a Session.')
    weights, moves = {w.path: w for w in self.Weights()}, []
    for learner in self.learners:
      _, op, found = learner.Apply(
        self.eval_metrics, self.vars, gradient_adjuster=self.AdjustGradients
      )
      self.eval_metrics.update(found)
      moves.append(op)
    updates = self._side.updates
    with tf.control_dependencies([*moves, *updates.values()]):
      moves = [weights[path].variable.assign(x) for path, x in updates.items()]
      with tf.control_dependencies(
        [*moves, core.GetOrCreateGlobalStepVar().assign_add(1)]
      ):
        self.train_op = tf.group(tf.function(self._AfterStep, autograph=False)())

  def _AfterStep(self) -> tf.Tensor:
    self.PostTrainingStepUpdate()
    return tf.zeros([])

  def _Defines(self, name: str) -> bool:
    return getattr(type(self), name) is not getattr(BaseTask, name)


class _Processing(runtime.Hook):
  """Calls `ProcessFPropResults`. Per-example tensors come from replaying the step."""

  def Begin(self, training: runtime.Training) -> None:
    self._task = training.task
    if '' not in self._task._Tasks():
      raise errors.UnsupportedError(
        'A task among several cannot define ProcessFPropResults. Use a Hook.'
      )
    self._weights: dict[str, tf.Tensor] = {}
    self._replay = tf.function(self._Replay, autograph=False)
    self._Remember(training)

  def AfterStep(self, training: runtime.Training) -> None:
    task, per_example = training.task, {}
    if self._weights:
      found = self._replay(
        self._weights, tf.constant(training.step - 1, tf.int64), training.batch
      )
      per_example = tf.nest.map_structure(lambda x: x.numpy(), found)
    pairs = {k: (x, training._metric_weights[k]) for k, x in training.metrics.items()}
    task.ProcessFPropResults(None, training.step, pairs, per_example)
    self._Remember(training) if task is self._task else self.Begin(training)

  def _Remember(self, training: runtime.Training) -> None:
    if self._task._Defines('FilterPerExampleTensors'):
      self._weights = training.weights

  def _Replay(
    self, weights: dict[str, tf.Tensor], step: tf.Tensor, batch: NestedMap
  ) -> Any:
    task = self._task
    with core.CallContext(step=step, seed=task.params.random_seed):
      found = task.FProp(task.MapWeights(lambda w: weights[w.path]), batch)[1]
    return dict(task.FilterPerExampleTensors(found))


class SingleTaskModel(config.Configurable):
  """A task with its input, as Lingvo's tests build them. A `Session` trains."""

  @classmethod
  def Params(
    cls, task_params: config.InstantiableParams | None = None
  ) -> config.InstantiableParams:
    p = super().Params()
    p.Define('task', task_params, 'The model, with its training.')
    p.Define('input', None, "The input. Default: the task's.")
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    self.tasks = [p.task.Copy().Set(input=p.input or p.task.input).Instantiate()]

  def GetTask(self, task_name: str | None = None) -> BaseTask:
    return self.tasks[0]

  def ConstructFPropGraph(self) -> None:
    self.tasks[0].FPropDefaultTheta()

  def ConstructFPropBPropGraph(self) -> None:
    self.ConstructFPropGraph()
    self.tasks[0].BProp()

  def ConstructDecodeGraph(self, task_name: str | None = None) -> Any:
    return self.tasks[0].Decode(self.tasks[0].GetInputBatch())


class MultiTaskModel(
  model.MultiTaskModel, _adapting.Adapter, adapts=model.MultiTaskModel
):
  """lingo's, with `task_probs` and Lingvo's variable names."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('task_probs', config.Params(), 'If set, the weight of each task.')
    p.Define(
      'task_name_var_scope', True, "Whether a task's key starts its variables' names."
    )
    _adapting.DefineUnneeded(p, {'share_model_object': False})
    _adapting.DefineUnneeded(p.train, _UNNEEDED)
    _adapting.DefineRefused(p, task_global_step=False)
    return p

  @classmethod
  def _InputFor(cls, p: config.Params, source: Any) -> Any:
    found = super()._InputFor(p, source)
    if weights := dict(p.task_probs.IterParams()):
      if p.task_schedule and p.task_schedule != model.TaskSchedule.Params():
        raise errors.ConfigError('Set task_probs or task_schedule, not both.')
      found.schedule = model.TaskSchedule.Params().Set(weights=weights)
    return found

  def __init__(self, params: config.InstantiableParams) -> None:
    _adapting.RequireDefaults(params)
    _adapting.NoteUnneeded(params)
    super().__init__(params)

  def _child_variable_scope_override(self) -> dict[str, list[str]]:
    keys = self.params.task_params.GetKeys() if self.params.task_name_var_scope else ()
    return {f'tasks.{key}': [key] for key in keys}

  @property
  def task_names(self) -> list[str]:
    return sorted(self.tasks)

  def GetTask(self, task_name: str) -> Any:
    return self.tasks[task_name]
