"""Every method of Lingvo's base classes is called by lingo, refused, or a mere helper."""

import ast
import importlib

import pytest

from lingo import errors
from lingo.compat import _hooks

# Those that only a user's own code calls, in Lingvo too. An override serves those calls.
_HELPERS = """
  AddChild AddEvalMetric AddExtraTheta AddFunction AddPerExampleTensor Cast CopyBaseParams
  CreateChild CreateChildren CreateVariable FPropDefaultTheta FPropMeta GetAccumulatorValues
  GetDescendant GetMeta GetVarGrads GetVariableSymbolicShape IdsToStrings IdsToTokens
  LearningRate RegisterAccumulator SetAccumulatorValues StringsToIdsWithOffsets
  StringsToIdsWithSegments TransformVarsTempContext UpdateTargetVocabSize _CastToFPropDtype
  _RemoveChild _RemoveChildren _StringsToIdsWithOffsetsImpl _StringsToIdsWithSegmentsImpl
  CommonInputOpArgs GlobalBatchSize Update _BuildDataSource
"""
_FOUND_BY_NAME = {'Dev', 'Test', 'ProgramSchedule'}
_CLASSES = {
  'base_layer': 'BaseLayer',
  'base_model': 'BaseTask',
  'base_input_generator': (
    'BaseInputGenerator BaseInputGeneratorFromFiles BaseSequenceInputGenerator '
    'BaseTinyDatasetInput'
  ),
  'base_model_params': 'SingleTaskModelParams',
  'datasource': 'DataSource TFDatasetSource TFDatasetTransform',
  'learner': 'Learner',
  'metrics': 'BaseMetric',
  'optimizer': 'Base',
  'schedule': 'BaseSchedule',
  'tokenizers': 'BaseTokenizer',
}
_EACH = pytest.mark.parametrize(
  ('module', 'name'),
  [(m, name) for m, names in _CLASSES.items() for name in names.split()],
)


def _Ours(module, name):
  return getattr(importlib.import_module(f'lingo.compat.{module}'), name)


@pytest.fixture(scope='module')
def called():
  """The attributes that lingo's source reads."""
  root = importlib.resources.files('lingo')
  trees = (ast.parse(file.read_text()) for file in root.rglob('*.py'))
  return {
    x.attr for tree in trees for x in ast.walk(tree) if isinstance(x, ast.Attribute)
  }


@pytest.mark.slow
@_EACH
def test_no_method_of_lingvos_is_passed_by(wheel, called, module, name):
  classes = ast.parse((wheel / 'core' / f'{module}.py').read_text()).body
  (theirs,) = (x for x in classes if getattr(x, 'name', '') == name)
  methods = {
    x.name
    for x in theirs.body
    if isinstance(x, ast.FunctionDef)
    and not x.name.startswith('__')
    and not any(
      'property' in ast.unparse(d) or 'setter' in ast.unparse(d)
      for d in x.decorator_list
    )
  }
  cls = _Ours(module, name)
  honoured = {x for x in called if hasattr(cls, x)} | _FOUND_BY_NAME
  assert methods
  assert (
    not methods - honoured - dict(_hooks.Refused(cls)).keys() - set(_HELPERS.split())
  )


@_EACH
def test_an_override_that_would_be_passed_by_is_refused(module, name):
  cls = _Ours(module, name)
  for method, _ in _hooks.Refused(cls):
    mine = type('Mine', (cls,), {method: lambda self: None, '__module__': __name__})
    with pytest.raises(errors.ConfigError, match=f'Mine defines {method}, which'):
      mine.Params().Instantiate()
