"""`lingvo.model_registry`."""

from lingo import config
from lingo.compat import _refusals, base_model
from lingo.config import (
  GetAllRegisteredClasses,
  GetClass,
  RegisterMultiTaskModel,
  RegisterSingleTaskModel,
)

__all__ = [
  'GetAllRegisteredClasses',
  'GetClass',
  'GetParams',
  'RegisterMultiTaskModel',
  'RegisterSingleTaskModel',
]
__getattr__ = _refusals.ForModule(__name__, __all__)


def GetParams(class_key: str, dataset_name: str) -> config.InstantiableParams:
  """Returns an experiment's model, with the input of one of its data sets."""
  experiment = GetClass(class_key)()
  p = base_model.SingleTaskModel.Params(experiment.Model().task)
  return p.Set(input=experiment.GetDatasetParams(dataset_name))
