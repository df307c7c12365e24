"""From the name or folder of a model to its config, its tokenizer and its weights."""

import contextlib
import fnmatch
import functools
import logging
import math
import re
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import config, core, errors, hub, text
from lingo.core import loading, selectors
from lingo.rewrites import conversion
from lingo.tasks.pretrained import bert, gpt2, tensors
from lingo.tasks.pretrained.architecture import Architecture, Entry, Settings
from lingo.text import hugging_face

_ARCHITECTURES = {'bert': bert.ARCHITECTURE, 'gpt2': gpt2.ARCHITECTURE}
_LAYER_INDEX = re.compile(r'(?<=x_layers\[)\d+')

_log = logging.getLogger(__name__)


def TaskParams(source: str, task: type | None = None) -> config.InstantiableParams:
  """Returns the config of a task that starts from a pretrained model's weights.

  Args:
    source: The model's folder, or its `NAME` or `NAME@REVISION` on the Hugging Face hub.
    task: The task's class. Default: the one that the model was pretrained on.
  """
  source, kind, settings = _Describe(source)
  heads = _ARCHITECTURES[kind].heads
  if task and task not in heads:
    raise errors.ConfigError(
      f'{source} is a {kind} model, which cannot be a {task.__name__}. It can be: '
      f'{", ".join(cls.__name__ for cls in heads)}.'
    )
  head = heads[task or next(iter(heads))]
  load = LoadWeights.Params().Set(
    source=source, architecture=kind, fresh=list(head.fresh), ignore=list(head.ignore)
  )
  return head.params(settings).Set(rewrites=[load])


def TokenizerParams(source: str) -> config.InstantiableParams:
  """Returns the config of a pretrained model's tokenizer."""
  source, kind, settings = _Describe(source)
  known = _ARCHITECTURES[kind]
  named = {} if source in known.published else hugging_face.SpecialTokens(source)
  tokens = {field: named.get(*usual) for field, usual in known.tokens.items()}
  return text.HuggingFaceTokenizer.Params().Set(
    source=source, vocab_size=settings['vocab_size'], **tokens
  )


def _Find(kind: Any, source: str) -> Architecture:
  if not isinstance(kind, str) or kind not in _ARCHITECTURES:
    raise errors.ConfigError(
      f'{source} has the architecture {kind!r}, which lingo cannot import. It imports: '
      f'{", ".join(_ARCHITECTURES)}.'
    )
  return _ARCHITECTURES[kind]


def _Describe(source: str) -> tuple[str, str, Settings]:
  """Returns the source as a config stores it, its `model_type`, and its settings."""
  source = str(hub.Folder(str(source)) or source)
  for kind, known in _ARCHITECTURES.items():
    if source in known.published:
      return source, kind, {**known.defaults, **known.published[source]}
  given = hub.ReadJson(hub.File(source, 'config.json'))
  known = _Find(given.get('model_type'), source)
  for key, value in known.fixed.items():
    if given.get(key, value) != value:
      raise errors.ConfigError(
        f'{source} has {key}={given[key]!r}; lingo imports only {value!r}.'
      )
  settings = {key: given.get(key, value) for key, value in known.defaults.items()}
  for key, default in known.defaults.items():
    kinds: Any = {float: float | int, type(None): int | None}.get(type(default))
    value, least = settings[key], 0 if isinstance(default, float) else 1
    is_typed = isinstance(value, kinds or type(default)) and not isinstance(value, bool)
    if not is_typed or (isinstance(value, int | float) and not value >= least):
      raise errors.DataError(
        f'{source}: {key} in config.json is {value!r}, not a value like {default!r}.'
      )
  return source, given['model_type'], settings


class LoadWeights(core.Rewrite):
  """Makes a pretrained model's tensors the initial weights, as before any `Replace`.

  Nothing is downloaded or read until an initial value is needed, as in a new run.
  """

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('source', '', "The model's name on the Hugging Face hub, or its folder.")
    p.Define('architecture', '', 'Its `model_type`, which chooses the table of names.')
    p.Define('fresh', [], 'Selectors of weights that start from their initialiser.')
    p.Define('ignore', [], 'Globs of tensors in the file that may be left over.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    self._architecture = _Find(params.architecture, params.source)
    self._entries: dict[str, Entry] = {}
    self._weights: dict[str, core.Weight] = {}

  def Finish(self, root: core.BaseLayer) -> None:
    weights = list(conversion.OriginalWeights(root).values())
    fresh = set(core.SelectWeights(weights, self.params.fresh))
    for weight in (w for w in weights if w not in fresh):
      path = selectors.Relative(weight.path, self.scope) or ''
      entry = self._architecture.table.get(_LAYER_INDEX.sub('{}', path))
      if entry is None:
        raise errors.ConfigError(
          f'{self.params.source} has nothing for the weight {weight.path}. To start it '
          'afresh, list it in `fresh` of LoadWeights (task.rewrites[0].fresh).'
        )
      name = entry.name.format(*_LAYER_INDEX.findall(path))
      self._entries[weight.path] = entry._replace(name=name)
      weight.initial_value = functools.partial(self._Value, weight.path)
      self._weights[weight.path] = weight

  @functools.cached_property
  def _values(self) -> dict[str, Any]:
    p = self.params
    _log.info(f'Reading the weights of {p.source}.')
    found = tensors.Tensors(p.source, self._architecture.prefix)
    unused = found.names - {entry.name for entry in self._entries.values()}
    for pattern in selectors.AsList(p.ignore):
      unused -= set(fnmatch.filter(unused, pattern))
    names = {
      path: f'{entry.name} (for {path})' for path, entry in self._entries.items()
    }
    source = {
      names[path]: _Converted(found, entry, self._weights[path].shape)
      for path, entry in self._entries.items()
      if entry.name in found.names
    }
    fix = 'To start them afresh, list them in `fresh` of LoadWeights (task.rewrites[0].fresh).'
    try:
      values = loading.Match(self._weights, source, p.source, fix, names=names)
    except errors.ConfigError as e:
      raise errors.DataError(str(e)) from None
    if unused:
      raise errors.DataError(
        f'{p.source} has weights that the model has no place for: '
        f'{errors.Listed(sorted(unused))}. To leave them out, list them in `ignore` of '
        'LoadWeights (task.rewrites[0].ignore).'
      )
    self._NoteOtherVocabulary()
    return values

  def _Value(self, path: str) -> np.ndarray:
    return self._values[path].read()

  def _NoteOtherVocabulary(self) -> None:
    """The ids that reach the model are those of the outermost task's input."""
    layer = next(iter(self._weights.values())).owner
    while layer.parent:
      layer = layer.parent
    tokenizer = getattr(getattr(layer.params, 'input', None), 'tokenizer', None)
    has_table = any('vocab' in (w.axes or ()) for w in self._weights.values())
    if (
      has_table
      and tokenizer
      and not issubclass(tokenizer.cls, text.HuggingFaceTokenizer)
    ):
      _log.warning(
        f'{self.params.source} was trained with its own vocabulary, and the input has a '
        f'{tokenizer.cls.__name__}. Give it pretrained.TokenizerParams({self.params.source!r}).'
      )


def _Converted(
  found: tensors.Tensors, entry: Entry, wanted: tuple[int, ...]
) -> loading.Lazy:
  """A file has attention's heads merged into one axis."""
  shape = tuple(found.Shape(entry.name))
  with contextlib.suppress(ValueError, IndexError):  # It is then reported as a misfit.
    shape = entry.convert(np.broadcast_to(np.float32(0), shape)).shape
  if shape == (*wanted[:-2], math.prod(wanted[-2:])):
    shape = wanted
  return loading.Lazy(
    shape,
    tf.float32,
    lambda: np.ascontiguousarray(entry.convert(found.Read(entry.name))).reshape(shape),
  )
