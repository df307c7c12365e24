"""`Params`, their text form, overrides and the registry. Never imports TensorFlow."""

from lingo.config.assets import AssetsDir, UseAssets
from lingo.config.configurable import Configurable
from lingo.config.params import CopyFieldsTo, InstantiableParams, Params
from lingo.config.registry import (
  GetAllRegisteredClasses,
  GetClass,
  RegisterMultiTaskModel,
  RegisterSingleTaskModel,
)

__all__ = [
  'AssetsDir',
  'Configurable',
  'CopyFieldsTo',
  'GetAllRegisteredClasses',
  'GetClass',
  'InstantiableParams',
  'Params',
  'RegisterMultiTaskModel',
  'RegisterSingleTaskModel',
  'UseAssets',
]
