"""Says what to use in the place of Lingvo's names that lingo lacks."""

from collections.abc import Callable, Sequence
from typing import NoReturn

from lingo import errors

_PAGE = 'docs/moving-from-lingvo.md lists what carries over.'
_READER = 'Subclass lingo.data.RecordInput, or return a tf.data.Dataset.'
_ONE_PROCESS = 'A lingo.Session runs the model; `task.train.plan` says how.'
_MODULES = {
  'attention': 'Use batch_major_attention.',
  'beam_search_helper': 'Use lingo.decoding.',
  'builder': 'Use lingo.layers.Builder.',
  'builder_layers': 'Use lingo.layers.Builder.',
  'gshard_builder': 'Use lingo.layers.TransformerBuilder and lm.UniTransformer.',
  'checkpointer': 'A lingo.Session saves and restores.',
  'cluster': _ONE_PROCESS,
  'early_stop': 'Set task.train.early_stop.window and task.eval.best_metric.',
  'generic_input': _READER,
  'inference_graph_exporter': 'Use `lingo export`.',
  'multitask_model': 'Give one task several losses, and a learner for each.',
  'ops': f'There are no custom ops. {_READER}',
  'program': _ONE_PROCESS,
  'quant_utils': 'Export the model, and quantise the SavedModel.',
  'recurrent': 'Use rnn_layers.FRNN, or tf.while_loop.',
  'summary_utils': 'Call lingo.core.AddMetric(name, value) in FProp.',
  'tpu_summary': 'Call lingo.core.AddMetric(name, value) in FProp.',
}
_NAMES = {
  'cluster_factory.Current': "For the mode, use a layer's do_eval.",
  'cluster_factory.ForTestingWorker': 'Use SetEval; layers need no cluster.',
  'base_model.MultiTaskModel': _MODULES['multitask_model'],
  'layers.DeterministicDropoutLayer': 'DropoutLayer is deterministic.',
  'layers.EmbeddingLayer': 'Use SimpleEmbeddingLayer.',
  'model_registry.RegisterMultiTaskModel': _MODULES['multitask_model'],
  'py_utils.CheckNumerics': 'Every training step is checked for non-finite numbers.',
  'py_utils.CreateVariable': "Use a layer's CreateVariable.",
  'py_utils.GenerateStepSeedPair': 'Use lingo.core.StatelessSeed.',
  'py_utils.Matmul': 'Use tf.matmul.',
  'py_utils.use_tpu': 'lingo does not run on TPUs.',
  'py_utils.with_dependencies': 'Assertions run where they are written.',
}


class _UnsupportedModuleError(errors.UserError, ImportError):
  """`from package import name` would hide the message of an AttributeError."""


def RefuseModule(name: str) -> NoReturn:
  if name in _MODULES:
    raise _UnsupportedModuleError(f'lingo has no {name}. {_MODULES[name]} {_PAGE}')
  raise AttributeError(f"module 'lingo.compat' has no attribute {name!r}")


def ForModule(module: str, known: Sequence[str]) -> Callable[[str], NoReturn]:
  """Returns the `__getattr__` of a module that exports `known`."""

  def Refuse(name: str) -> NoReturn:
    full = f'{module.rpartition(".")[2]}.{name}'
    hint = f' {_NAMES[full]}' if full in _NAMES else errors.Suggest(name, known, 0)
    raise errors.UnsupportedError(f'lingo has no {full}.{hint} {_PAGE}')

  return Refuse
