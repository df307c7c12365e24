"""`lingvo.core.datasource`."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from lingo import data
from lingo.compat import _adapting, _refusals
from lingo.data import (
  ChainingDataSource,
  CrossBatchMixingDataSource,
  CurriculumDataSource,
  CustomTFDatasetTransform,
  PrefixedDataSource,
  PrefixedDataSourceWrapper,
  SimpleDataSource,
  TFDatasetBatchBySequenceLength,
  TFDatasetFnInput,
  TFDatasetMixer,
  TFDatasetPrefetch,
  WithinBatchMixingDataSource,
)

__all__ = [
  'ChainingDataSource',
  'CrossBatchMixingDataSource',
  'CurriculumDataSource',
  'CustomTFDatasetTransform',
  'DataSource',
  'PrefixedDataSource',
  'PrefixedDataSourceWrapper',
  'SimpleDataSource',
  'TFDatasetBatchBySequenceLength',
  'TFDatasetFnInput',
  'TFDatasetMixer',
  'TFDatasetPrefetch',
  'TFDatasetSource',
  'TFDatasetTransform',
  'WithinBatchMixingDataSource',
]
__getattr__ = _refusals.ForModule(__name__, __all__)


class DataSource(
  _adapting.LikeALayer, data.DataSource, _adapting.Adapter, adapts=data.DataSource
):
  """lingo's, which can have children."""

  def _Child(self, params: Any) -> Any:
    child = super()._Child(params)
    if isinstance(child, data.DataSource):
      self._children = [*self._children, child]
    return child

  def _Below(self) -> list[data.DataSource]:
    own = self.sub if isinstance(self.sub, list) else []
    return list(dict.fromkeys([*own, *self._children]))

  _children: Sequence[data.DataSource] = ()


class TFDatasetSource(DataSource, data.TFDatasetSource, adapts=data.TFDatasetSource):
  """lingo's. Every worker makes the whole batch, so there is one host."""

  num_hosts, host_id = 1, 0

  @property
  def _map_args(self) -> dict[str, Any]:
    return {'num_parallel_calls': tf.data.AUTOTUNE, 'deterministic': True}


class TFDatasetTransform(
  TFDatasetSource, data.TFDatasetTransform, adapts=data.TFDatasetTransform
):
  """lingo's, which can have children."""
