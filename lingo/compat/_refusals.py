"""Says what to use in the place of Lingvo's names that lingo lacks."""

from collections.abc import Callable, Sequence
from typing import NoReturn

from lingo import errors

PAGE = 'docs/moving-from-lingvo.md lists what carries over.'
_ONE_PROCESS = 'A lingo.Session runs the model; `task.train.plan` says how.'
_MODULES = {
  'attention': 'Use batch_major_attention.',
  'beam_search_helper': 'Use lingo.decoding.',
  'builder': 'Use lingo.layers.Builder.',
  'builder_layers': 'Use lingo.layers.Builder.',
  'checkpointer': 'A lingo.Session saves and restores.',
  'cluster': _ONE_PROCESS,
  'early_stop': 'Set task.train.early_stop.window and task.eval.best_metric.',
  'multitask_model': 'Give one task several losses, and a learner for each.',
  'quant_utils': 'Export the model, and quantise the SavedModel.',
  'recurrent': 'Use rnn_layers.FRNN, or tf.while_loop.',
  'tpu_summary': 'Call lingo.core.AddMetric(name, value) in FProp.',
}
_NAMES = {
  'base_model.MultiTaskModel': _MODULES['multitask_model'],
  'layers.EmbeddingLayer': 'Use SimpleEmbeddingLayer.',
  'model_registry.RegisterMultiTaskModel': _MODULES['multitask_model'],
  'py_utils.CreateVariable': "Use a layer's CreateVariable.",
}


class _UnsupportedModuleError(errors.UserError, ImportError):
  """`from package import name` would hide the message of an AttributeError."""


def RefuseModule(name: str) -> NoReturn:
  if name in _MODULES:
    raise _UnsupportedModuleError(f'lingo has no {name}. {_MODULES[name]} {PAGE}')
  raise AttributeError(f"module 'lingo.compat' has no attribute {name!r}")


def ForModule(module: str, known: Sequence[str]) -> Callable[[str], NoReturn]:
  """Returns the `__getattr__` of a module that exports `known`."""

  def Refuse(name: str) -> NoReturn:
    full = f'{module.rpartition(".")[2]}.{name}'
    hint = f' {_NAMES[full]}' if full in _NAMES else errors.Suggest(name, known, 0)
    raise errors.UnsupportedError(f'lingo has no {full}.{hint} {PAGE}')

  return Refuse
