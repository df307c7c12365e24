"""The rewrite that gives a model a pretrained one's weights."""

import fnmatch
import functools
import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import config, core, errors, text
from lingo.config import names
from lingo.core import ops, selectors
from lingo.model import settings
from lingo.rewrites import conversion
from lingo.tasks.pretrained import mapping, registry, tensors
from lingo.tasks.pretrained.family import Family

_FRESH = 'in `fresh` of LoadWeights (task.rewrites[0].fresh).'

_log = logging.getLogger(__name__)


class LoadWeights(core.Rewrite):
  """Makes a pretrained model's tensors the initial weights, as before any `Replace`.

  Nothing is downloaded or read until an initial value is needed, as in a new run.
  """

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('source', '', "The model's name on the Hugging Face hub, or its folder.")
    p.Define('architecture', '', 'Its `model_type`, which chooses the table of names.')
    p.Define('family', None, "The class for that, if it is not one of lingo's.")
    p.Define('fresh', [], 'Selectors of weights that start from their initialiser.')
    p.Define('optional', [], 'Selectors of weights that do so if the file lacks them.')
    p.Define('ignore', [], 'Globs of tensors in the file that may be left over.')
    p.Define(
      'frozen_dtype',
      None,
      "If set, the file's dtype, in which matrices that are not trained stay. They are "
      'widened as they are used, so the maths is the same.',
    )
    p.Define('all_frozen', False, 'Whether that goes for all, as nothing is trained.')
    p.Define('is_quiet', False, 'Whether its notices are left out.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    self.family = FamilyOf(params)
    self._places: dict[core.Weight, mapping.Place] = {}
    self._optional: set[core.Weight] = set()
    self._narrowed: set[core.Weight] = set()

  def Finish(self, root: core.BaseLayer) -> None:
    weights = list(conversion.OriginalWeights(root).values())
    fresh = set(core.SelectWeights(weights, self.params.fresh))
    self._optional = set(core.SelectWeights(weights, self.params.optional))
    self._root, table = root, self.family.Table(root)
    for weight in (w for w in weights if w not in fresh):
      path = selectors.Relative(weight.path, self.scope) or ''
      if not (place := mapping.PlaceOf(table, path, weight)):
        raise errors.ConfigError(
          f'{self.params.source} has nothing for the weight {weight.path}. To start it '
          f'afresh, list it {_FRESH}'
        )
      self._places[weight] = place.Without(self.family.PREFIX)
      weight.initial_value = functools.partial(
        self._Value, weight, weight.initial_value
      )

  def Settle(self, root: core.BaseLayer) -> None:
    p, weights = self.params, root.Weights()
    if not p.frozen_dtype or _TakesOtherWeights(root):
      return
    train = getattr(root.params, 'train', None)
    held = set(core.SelectWeights(weights, train.freeze if train else []))
    for weight in weights:
      first = _CopiedFrom(weight)
      if (
        (p.all_frozen or not weight.trainable or weight in held)
        and first in self._places
        and first not in self._optional
        and len(weight.shape) > 1
        and weight.dtype == tf.float32
        and names.IsBuiltIn(type(weight.owner).__module__)  # Whose ops widen it.
      ):
        weight.dtype = first.dtype = p.frozen_dtype
        self._narrowed.add(first)
        if weight.is_table:
          weight.owner.call_wrappers.insert(0, _Widened)

  @functools.cached_property
  def _file(self) -> tensors.Tensors:
    """Opens the file, and checks it against the model."""
    p = self.params
    if not p.is_quiet:
      _log.info(f'Reading the weights of {p.source}.')
    found = tensors.Tensors(p.source, self.family.PREFIX)
    copies = self._TakeCopies(found)
    absent = [
      w for w in self._places if w in self._optional and not self._Has(found, w)
    ]
    for weight in absent:
      del self._places[weight]
    if absent:
      listed = errors.Listed([w.path for w in absent])
      _log.info(f'Not in {p.source}, and so starting afresh: {listed}.')
    problems = [mapping.Problem(found, x, w.path) for w, x in self._places.items()]
    if listed := errors.Listed([*filter(None, problems)]):
      raise errors.DataError(
        f'{p.source} does not fit the model: {listed}. To start them afresh, list them '
        f'{_FRESH}'
      )
    unused = found.names - copies - {n for x in self._places.values() for n in x.names}
    for pattern in selectors.AsList(p.ignore):
      unused -= set(fnmatch.filter(unused, pattern))
    if unused:
      raise errors.DataError(
        f'{p.source} has weights that the model has no place for: '
        f'{errors.Listed(sorted(unused))}. To leave them out, list them in `ignore` of '
        'LoadWeights (task.rewrites[0].ignore).'
      )
    if any(found.Dtype(self._places[w].names[0]) != w.dtype for w in self._narrowed):
      _log.warning(
        f'{p.source} is not stored in the {p.frozen_dtype.name} that its config.json names, '
        'so frozen weights are rounded. To keep them, set task.rewrites[0].frozen_dtype=None.'
      )
    if not p.is_quiet:
      self._NoteOtherVocabulary()
    return found

  def _Has(self, found: tensors.Tensors, weight: core.Weight) -> bool:
    return self._places[weight].names[0] in found.names

  def _TakeCopies(self, found: tensors.Tensors) -> set[str]:
    """Returns the tensors that repeat another. One stands in for that if it is absent."""
    wanted = {x.names[0]: weight for weight, x in self._places.items()}
    copies: set[str] = set()
    for name, others in self.family.COPIES.items():
      spare = [n for n in others if n in found.names and n not in wanted]
      if name in wanted and name not in found.names and spare:
        weight, name = wanted[name], spare[0]
        self._places[weight] = self._places[weight]._replace(names=[name])
      for other in spare if name in found.names else ():
        if other == name or np.array_equal(found.Read(name), found.Read(other)):
          copies.add(other)
    return copies

  def _Value(self, weight: core.Weight, otherwise: Callable[[], Any]) -> Any:
    found = self._file
    place = self._places.get(weight)
    return mapping.Read(found, place, weight) if place else otherwise()

  def _NoteOtherVocabulary(self) -> None:
    """The ids that reach the model are those of the outermost task's input."""
    layer = self._root
    while layer.parent:
      layer = layer.parent
    tokenizer = getattr(getattr(layer.params, 'input', None), 'tokenizer', None)
    has_table = any('vocab' in (w.axes or ()) for w in self._places)
    if (
      has_table
      and tokenizer
      and not issubclass(tokenizer.cls, text.HuggingFaceTokenizer)
    ):
      _log.warning(
        f'{self.params.source} was trained with its own vocabulary, and the input has a '
        f'{tokenizer.cls.__name__}. Give it pretrained.TokenizerParams({self.params.source!r}).'
      )


def FamilyOf(load: config.Params) -> Family:
  return load.family() if load.family else registry.Find(load.architecture, load.source)


def _CopiedFrom(weight: core.Weight) -> core.Weight:
  while weight.source and not weight.source.fn:
    weight = weight.source.inputs[0]
  return weight


def _TakesOtherWeights(layer: Any) -> bool:
  """Whether a warm start may bring values that need the wider dtype."""
  train = getattr(layer.params, 'train', None)
  is_warm = train and (settings.WarmStarts(train) or train.init_from_checkpoint_rules)
  return bool(is_warm or (layer.parent and _TakesOtherWeights(layer.parent)))


def _Widened(
  proceed: Callable[..., Any], method: Any, theta: Any, /, *args: Any, **kwargs: Any
) -> Any:
  """The rows of a narrow table would otherwise narrow all that follows."""
  return ops.CastFloats(proceed(theta, *args, **kwargs), tf.float32, [tf.bfloat16])
