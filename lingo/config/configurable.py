"""The base of everything that is built from `Params`."""

from collections.abc import Callable
from typing import Any

from lingo.config import names
from lingo.config import params as params_lib

# Each is given the class of every object that is made, and may refuse it.
CLASS_CHECKS: list[Callable[[type], None]] = []


class Configurable:
  """An object made by `cls.Params().Set(...).Instantiate()`."""

  def __init_subclass__(cls, **kwargs: Any) -> None:
    super().__init_subclass__(**kwargs)
    names.CONFIGURABLE.setdefault(cls.__name__, {})[cls.__module__] = cls

  @classmethod
  def Params(cls) -> params_lib.InstantiableParams:
    return params_lib.InstantiableParams(cls)

  def __init__(self, params: params_lib.InstantiableParams) -> None:
    for check in CLASS_CHECKS:
      check(type(self))
    self._params = params_lib.Params.Copy(params)  # Never frozen.

  @property
  def params(self) -> params_lib.InstantiableParams:
    return self._params
