"""The base of everything that is built from `Params`."""

from typing import Any

from lingo.config import names
from lingo.config import params as params_lib


class Configurable:
  """An object made by `cls.Params().Set(...).Instantiate()`."""

  def __init_subclass__(cls, **kwargs: Any) -> None:
    super().__init_subclass__(**kwargs)
    names.CONFIGURABLE.setdefault(cls.__name__, {})[cls.__module__] = cls

  @classmethod
  def Params(cls) -> params_lib.InstantiableParams:
    return params_lib.InstantiableParams(cls)

  def __init__(self, params: params_lib.InstantiableParams) -> None:
    self._params = params.Copy()

  @property
  def params(self) -> params_lib.InstantiableParams:
    return self._params
