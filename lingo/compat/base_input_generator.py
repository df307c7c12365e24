"""`lingvo.core.base_input_generator`."""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from lingo import config, core, data, errors
from lingo.compat import _adapting, _built_once, _refusals, _tracing, py_utils
from lingo.config import params as params_lib
from lingo.core import context
from lingo.data import base_input

__all__ = [
  'DEFAULT_TOKENIZER_KEY',
  'BaseInputGenerator',
  'BaseInputGeneratorFromFiles',
  'BaseSequenceInputGenerator',
  'BaseTinyDatasetInput',
]
__getattr__ = _refusals.ForModule(__name__, __all__)

DEFAULT_TOKENIZER_KEY = 'default'
_UNNEEDED = {
  'use_per_host_infeed': False,
  'use_per_core_infeed': False,
  'tpu_infeed_parallelism': 1,
  'use_partitioned_infeed_queue': False,
  'num_partitions': None,
  'filter_sparse_tensors': False,
  'input_stats_summary_interval_steps': 10,
  'tpu_embedding_mode': 'train',
  'cpu_passthrough_keys': (),
  'outfeed_in_logical_order': False,
}


class _Ported(base_input.BaseInputGenerator, _adapting.InCluster, _adapting.Adapter):
  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    _adapting.DefineUnneeded(p, _UNNEEDED)
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    _adapting.NoteUnneeded(self.params)
    for name in ('_Preprocess', '_PreprocessInputBatch'):
      method: Any = getattr(type(self), name, None)
      if method and not method.__module__.startswith('lingo.'):
        vars(self)[name] = _tracing.Traced(getattr(self, name), self.params.random_seed)

  @property
  def _map_args(self) -> dict[str, Any]:
    return {'num_parallel_calls': tf.data.AUTOTUNE, 'deterministic': True}

  def CommonInputOpArgs(self) -> dict[str, Any]:
    return {}

  def GetBpropVariableFilters(self) -> list[str]:
    meta = self.datasource.GetMeta() if self.datasource else {}
    return meta.get('bprop_variable_filters', [''])

  def GetInputSourceOneHot(self) -> tf.Tensor:
    meta = self.datasource.GetMeta() if self.datasource else {}
    return meta.get('selected_bprop', tf.ones([1]))


class BaseInputGenerator(
  _Ported, metaclass=_built_once.Meta, adapts=data.BaseInputGenerator
):
  """lingo's, which is built once as a graph if its code needs that, and else is eager."""

  _built_as_graph: _built_once.Graph | None = None

  @property
  def inexact_reason(self) -> str | None:
    if not self._built_as_graph:
      return super().inexact_reason
    return (
      f'{type(self).__name__} is built as a graph. A resume runs that again up to the step, '
      'which is exact only if the graph is deterministic.'
    )

  def TrainBatches(self, step: int = 0, state: Any = None) -> Iterator[data.Delivery]:
    if self._built_as_graph:
      return _built_once.Runner.Of(self._built_as_graph).TrainBatches(step, state)
    return super().TrainBatches(step, state)

  def EvalBatches(self) -> Iterator[core.NestedMap]:
    if self._built_as_graph:
      return _built_once.Runner.Of(self._built_as_graph).EvalBatches()
    return super().EvalBatches()


class BaseInputGeneratorFromFiles(
  BaseInputGenerator,
  data.BaseInputGeneratorFromFiles,
  adapts=data.BaseInputGeneratorFromFiles,
):
  """lingo's, with the arguments for `GenericInput`."""

  _UNNEEDED = (
    *data.BaseInputGenerator._UNNEEDED,
    'num_batcher_threads',
    'flush_every_n',
  )

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    _adapting.DefineUnneeded(
      p, {'file_buffer_size_in_seconds': 0, 'use_tf_data_service': True}
    )
    p.Define(
      'use_within_batch_mixing',
      not _built_once.IsPorted(cls),
      "If not, each batch has one weighted pattern: the default with Lingvo's `tf`.",
    )
    params_lib.Formerly(p, 'use_within_batch_mixing', True)
    return p

  def _SourceParams(self) -> config.InstantiableParams | None:
    p, source = self.params, super()._SourceParams()
    if not (p.file_pattern and source and source.weights):
      return source
    filters = [''.join(entry[2:]) for entry in p.file_pattern]
    if p.use_within_batch_mixing and any(filters):
      raise errors.ConfigError('Variable filters need `use_within_batch_mixing` off.')
    if p.use_within_batch_mixing:
      return source
    return data.CrossBatchMixingDataSource.Params().Set(
      sub=[
        source.Copy().Set(file_pattern=x, weights=None) for x in source.file_pattern
      ],
      weights=source.weights,
      bprop_variable_filters=filters,
    )

  def CommonInputOpArgs(self) -> dict[str, Any]:
    """In a run, evaluation reads the files once and in order."""
    p = self.params
    is_one_pass = self.do_eval and context.Current().step is not None
    return {
      'file_random_seed': p.file_random_seed,
      'file_buffer_size': p.file_buffer_size,
      'file_parallelism': p.file_parallelism,
      'require_sequential_order': p.require_sequential_order or self.do_eval,
      'repeat_count': 1 if is_one_pass else p.repeat_count,
      **self._InputOpBucketingArgs(),
    }

  def _InputOpBucketingArgs(self) -> dict[str, Any]:
    return {
      'bucket_upper_bound': [2**30],
      'bucket_batch_limit': [self.InfeedBatchSize()],
    }

  def _BuildDataSourceWithMetadata(self) -> core.NestedMap:
    return core.NestedMap(data=self.datasource.GetNext(), **self.datasource.GetMeta())

  def _BuildDataSource(self) -> Any:
    return self._BuildDataSourceWithMetadata().data


class BaseSequenceInputGenerator(
  BaseInputGeneratorFromFiles,
  data.BaseSequenceInputGenerator,
  adapts=data.BaseSequenceInputGenerator,
):
  """lingo's, whose buckets go to `GenericInput`."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    _adapting.DefineUnneeded(p, {'bucket_adjust_every_n': 0})
    return p

  def _InputOpBucketingArgs(self) -> dict[str, Any]:
    return {
      'bucket_upper_bound': self.params.bucket_upper_bound,
      'bucket_batch_limit': self.infeed_bucket_batch_limit,
    }

  def Cast(self, v: Any) -> Any:
    return core.ops.CastFloats(v, py_utils.FPropDtype(self.params))


class BaseTinyDatasetInput(
  _Ported, data.BaseTinyDatasetInput, adapts=data.BaseTinyDatasetInput
):
  """lingo's, with `_Preprocess` traced."""
