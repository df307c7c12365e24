"""Says what to use in the place of Lingvo's names that lingo lacks."""

import types
from collections.abc import Callable, Sequence
from typing import NoReturn

from lingo import errors

PAGE = 'docs/moving-from-lingvo.md lists what carries over.'
_ONE_PROCESS = 'A lingo.Session runs the model; `task.train.plan` says how.'
_MODULES = {
  'builder': 'Use lingo.layers.Builder.',
  'builder_layers': 'Use lingo.layers.Builder.',
  'checkpointer': 'A lingo.Session saves and restores.',
  'cluster': _ONE_PROCESS,
  'early_stop': 'Set task.train.early_stop.window and task.eval.best_metric.',
  'tpu_summary': 'Call lingo.core.AddMetric(name, value) in FProp.',
}
# Lingvo's tasks import these beside all else, so only the use of a name is an error.
_EMPTY_MODULES = {
  'gshard_decode': 'Use lingo.tasks.lm to generate text.',
  'insertion': 'Insertion models are left out.',
  'layers_with_gpipe': 'Use the plain layers, with --stages.',
}
_NAMES = {
  'batch_major_attention.GPipeBatchMajorTransformerLayer': _EMPTY_MODULES[
    'layers_with_gpipe'
  ],
  'gshard_utils.GetVarSharding': 'With --mesh, optimizer state is sharded as its weight is.',
  'optimizer.GradientAggregationOptimizer': 'Use --microbatches.',
  'py_utils.CreateVariable': "Use a layer's CreateVariable.",
}


class _UnsupportedModuleError(errors.UserError, ImportError):
  """`from package import name` would hide the message of an AttributeError."""


class LeftOut:
  """A class that ported code may compare with, but cannot configure."""

  @classmethod
  def Params(cls) -> NoReturn:
    raise errors.UnsupportedError(f'lingo has no {cls.__name__}. {PAGE}')


def RefuseModule(name: str) -> types.ModuleType:
  if name in _EMPTY_MODULES:
    module = types.ModuleType(f'lingo.compat.{name}')
    vars(module)['__getattr__'] = ForModule(name, ())
    return module
  if name in _MODULES:
    raise _UnsupportedModuleError(f'lingo has no {name}. {_MODULES[name]} {PAGE}')
  raise AttributeError(f"module 'lingo.compat' has no attribute {name!r}")


def ForModule(module: str, known: Sequence[str]) -> Callable[[str], NoReturn]:
  """Returns the `__getattr__` of a module that exports `known`."""

  def Refuse(name: str) -> NoReturn:
    full = f'{module.rpartition(".")[2]}.{name}'
    advice = _NAMES.get(full) or _EMPTY_MODULES.get(module)
    hint = f' {advice}' if advice else errors.Suggest(name, known, 0)
    raise errors.UnsupportedError(f'lingo has no {full}.{hint} {PAGE}')

  return Refuse
