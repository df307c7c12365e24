"""Refuses overrides of those methods that Lingvo calls and lingo does not."""

import functools
from collections.abc import Iterator

from lingo import errors
from lingo.config import names

_LAYER = {
  'lingo builds and checks layers itself': (
    '_AutoAddChild _CheckName _CreateChildContext _VerifyChildren _VerifyVarsAndTheta'
  ),
  'Use _child_variable_scope_override for names': (
    'GetVariablesDict _GetSelfVariablesDict _SelfVariableScope _trackable_children'
  ),
  'Change theta in FProp, or set `vn`': (
    'AddGlobalVN AddVN _InternalGetTheta _TransformVarsInternal _UndoTransformVarsInternal'
  ),
  'Use PostTrainingStepUpdate': 'PostEmaUpdate',
}
_CHILD = {
  **_LAYER,
  'It has no weights': '_CreateLayerVariables _child_variable_scope_override',
  'Only layers have that': 'PostTrainingStepUpdate',
}
# By the name of one of lingo's classes: what to do instead, and the methods.
_REFUSED = {
  'BaseLayer': _LAYER,
  'BaseTask': {
    'Use FProp or FPropTower': '_FPropResult _FPropSplitInputBatch _FPropTpu',
    'Set train.learner, or use AdjustGradients': (
      'BProp _BPropForVariables _BPropGenTrainOps _ComputeGradientMask _GetMaskUpdateOp '
      '_SetLearnerFromLegacyParams'
    ),
    'Set train.ema_decay': (
      'ApplyExponentialMovingAverage CreateExponentialMovingAverage _ApplyEMA'
    ),
    'Return a lingo.runtime.Hook from Hooks': 'EmailDecodeSummary Export PostTrainingLoop',
    'Change batches in FProp, or in the input': 'GetInputBatch',
    'Use Inference': 'InferenceEager',
    'Set `vn`': '_UpdateVnConfig',
  },
  'BaseInputGenerator': {
    'There is no TPU infeed': (
      'CreateCpuPassthroughEnqueueOps CreateTpuEmbeddingEnqueueOps CreateTpuEnqueueOps '
      'DefineInfeedParams DequeueCpuPassthrough DeviceLoopSetupEager GetCpuPassthroughKeys '
      'InfeedSetupGraph PreprocessTpuEmbeddingInputBatch TpuDequeueBatch '
      '_GetTpuEmbeddingEnqueueData'
    ),
    'Use a CrossBatchMixingDataSource': 'GetBpropVariableFilters GetInputSourceOneHot',
    'Use GetPreprocessedInputBatch: each worker takes its rows': 'SplitInputBatch',
    'Report num_samples_in_batch from the task': 'GetPerBatchSize',
  },
  'RecordInput': {'Use _Preprocess or _PreprocessInputBatch': '_InputBatch'},
  'DataSource': _CHILD,
  'TFDatasetSource': {'Use GetDataset': '_InitIterator'},
  'BaseTokenizer': _CHILD,
  'BaseSchedule': _CHILD,
  'Optimizer': {
    **_CHILD,
    'Subclass lingo.optim.Optimizer, as docs/extending.md shows': (
      'AddSummary Apply ApplyPostTrainingLoop ComputeGradients GetLrScheduleValue '
      'GetOptimizer VarReuseForSlotVars'
    ),
  },
  'Learner': {
    **_CHILD,
    "Use the task's AdjustGradients, or the learner's fields": (
      'AdjustGradients Apply ApplyPostTrainingLoop ComputeLosses GetTrainableVariables '
      'ScaleGradients _AddEvalMetric _ComputeLossesAndGradients _CustomComputeGradientsFn '
      '_GetGlobalGradScale _dedup_self_var_scope'
    ),
  },
}


def Refused(cls: type) -> Iterator[tuple[str, str]]:
  """Yields each method that a subclass of `cls` may not define, with what to do."""
  for base in cls.__mro__:
    if names.IsBuiltIn(base.__module__):
      for hint, methods in _REFUSED.get(base.__name__, {}).items():
        yield from ((name, hint) for name in methods.split())


def Complaint(owner: str, method: str, hint: str) -> str:
  return f'{owner} defines {method}, which lingo would never call. {hint}.'


@functools.lru_cache(maxsize=4096)
def Check(cls: type) -> None:
  own = [base for base in cls.__mro__ if not names.IsBuiltIn(base.__module__)]
  for method, hint in Refused(cls):
    for base in own:
      if method in vars(base):
        raise errors.ConfigError(Complaint(base.__name__, method, hint))
