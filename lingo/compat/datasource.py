"""`lingvo.core.datasource`."""

from lingo.compat import _refusals
from lingo.data import (
  ChainingDataSource,
  CrossBatchMixingDataSource,
  CurriculumDataSource,
  CustomTFDatasetTransform,
  DataSource,
  PrefixedDataSource,
  PrefixedDataSourceWrapper,
  SimpleDataSource,
  TFDatasetBatchBySequenceLength,
  TFDatasetFnInput,
  TFDatasetMixer,
  TFDatasetPrefetch,
  TFDatasetSource,
  TFDatasetTransform,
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
