"""Data sources, file formats, the reader and input generators."""

from lingo.data.base_input import BaseInputGenerator, Delivery, Place, SliceBatch
from lingo.data.base_source import DataSource
from lingo.data.features import Feature
from lingo.data.file_sources import (
  ChainingDataSource,
  PrefixedDataSource,
  PrefixedDataSourceWrapper,
  SimpleDataSource,
  WithinBatchMixingDataSource,
)
from lingo.data.formats import RegisterFormat, TableEndings
from lingo.data.lingvo_inputs import (
  BaseInputGeneratorFromFiles,
  BaseSequenceInputGenerator,
  BaseTinyDatasetInput,
)
from lingo.data.record_input import RecordInput, RowByRow
from lingo.data.records import Record
from lingo.data.splits import FileKinds, FindClassNames, FindSplit
from lingo.data.step_sources import CrossBatchMixingDataSource, CurriculumDataSource
from lingo.data.tf_sources import (
  CustomTFDatasetTransform,
  TFDatasetBatchBySequenceLength,
  TFDatasetFnInput,
  TFDatasetMixer,
  TFDatasetPrefetch,
  TFDatasetSource,
  TFDatasetTransform,
)

__all__ = [
  'BaseInputGenerator',
  'BaseInputGeneratorFromFiles',
  'BaseSequenceInputGenerator',
  'BaseTinyDatasetInput',
  'ChainingDataSource',
  'CrossBatchMixingDataSource',
  'CurriculumDataSource',
  'CustomTFDatasetTransform',
  'DataSource',
  'Delivery',
  'Feature',
  'FileKinds',
  'FindClassNames',
  'FindSplit',
  'Place',
  'PrefixedDataSource',
  'PrefixedDataSourceWrapper',
  'Record',
  'RecordInput',
  'RegisterFormat',
  'RowByRow',
  'SimpleDataSource',
  'SliceBatch',
  'TFDatasetBatchBySequenceLength',
  'TFDatasetFnInput',
  'TFDatasetMixer',
  'TFDatasetPrefetch',
  'TFDatasetSource',
  'TFDatasetTransform',
  'TableEndings',
  'WithinBatchMixingDataSource',
]
