"""Finds the family that a model fits, or the field in which it fits none.

A family describes the model in its own settings, and builds a second model from those.
The two must then agree, layer by layer.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

from lingo import config, core, errors, layers
from lingo.config import paths
from lingo.core import building, selectors
from lingo.layers import lora
from lingo.tasks.pretrained import mapping, registry, weights
from lingo.tasks.pretrained.family import Family, Head, Settings

# Fields that have no bearing on the logits, or that the weights and their shapes show.
_HARMLESS = {
  *core.BaseLayer.Params().GetKeys(),
  *('input', 'train', 'eval', 'rewrites', 'search', 'after_line_end', 'keep_prob'),
  *('label_smoothing', 'capacity_factor', 'aux_loss_weight', 'packed_input'),
  *('weight_axes', 'bias_init', 'serialization_factor', 'skip_unweighted'),
  *(
    'bleu_tokenize',
    'pooling',
    'normalize',
    'unbiased',
    'use_bias',
    'has_bias',
    'bias',
  ),
  *('input_dim', 'output_dim', 'hidden_dim', 'dim_per_head', 'hidden_layer_dims'),
  *('num_heads', 'num_kv_heads', 'multi_query', 'vocab_size', 'max_length'),
  *('direct_scale', 'tr_self_atten_tpl'),
}
_BIASES = ('b', 'bias', 'bias_0')


@dataclasses.dataclass(frozen=True)
class Fit:
  """A published model's family, matched to a task.

  Attributes:
    task: The class of the family's head.
    twin: The dry model that the family builds from `settings`.
  """

  family: Family
  task: type
  settings: Settings
  twin: Any

  @property
  def head(self) -> Head:
    return self.family.HEADS[self.task]

  def Places(self) -> dict[str, mapping.Place]:
    """Where each of the twin's weights goes, by path."""
    table, found = self.family.Table(self.twin), {}
    for weight in self.twin.Weights():
      if not (place := mapping.PlaceOf(table, weight.path, weight)):
        raise errors.ConfigError(f'The TABLE of {self.family} lacks {weight.path}.')
      found[weight.path] = place.Without(
        '' if self.head.has_prefix else self.family.PREFIX
      )
    return found


def Origin(task: Any) -> config.InstantiableParams | None:
  """The `LoadWeights` that a task started from."""
  return next((p for p in task.params.rewrites if p.cls is weights.LoadWeights), None)


def Find(task: Any) -> Fit:
  """Tries the family that the task came from, and then the others in turn."""
  own = [weights.FamilyOf(origin)] if (origin := Origin(task)) else []
  misfits: dict[str, list[str]] = {}
  for family in [*own, *(cls() for cls in registry.Families().values())]:
    if not (cls := family.HeadOf(type(task))) or family.MODEL_TYPE in misfits:
      continue
    settings = family.SettingsOf(task)
    p = family.TaskParams(cls, family.Read(settings, 'The model'))
    twin = core.BuildModel(p.Set(input=task.params.input), dry=True)
    if not (found := [*_Misfits(task, twin)]):
      return Fit(family, cls, settings, twin)
    misfits[family.MODEL_TYPE] = found
  if not misfits:
    raise errors.ConfigError(
      f'No family of Hugging Face models has a {type(task).__name__}. Export a SavedModel.'
    )
  nearest = own[0].MODEL_TYPE if own else min(misfits, key=lambda k: len(misfits[k]))
  raise errors.ConfigError(
    f'The model fits no family of Hugging Face models. The nearest is {nearest}, but '
    f'{errors.Listed(_Distinct(misfits[nearest]))}.'
  )


def _Distinct(misfits: list[str]) -> list[str]:
  """Leaves out what later layers of a stack repeat."""
  first: dict[str, str] = {}
  for text in misfits:
    first.setdefault(mapping.LAYER_INDEX.sub('', text), text)
  return list(first.values())


def _Misfits(task: Any, twin: Any) -> Iterator[str]:
  own = {layer.path: layer for layer in building.OwnTree(task)}
  named: list[str] = []  # What is inside these follows from what has been said.

  def IsNew(path: str) -> bool:
    return all(selectors.Relative(path, top) is None for top in named)

  for theirs in twin.Layers():
    if not (ours := own.get(theirs.path)) or not IsNew(theirs.path):
      continue
    if not _IsKindOf(ours, theirs):
      named.append(ours.path)
      yield f'{ours.path} is a {type(ours).__name__}, not a {type(theirs).__name__}'
    elif differences := [*_Differences(ours, theirs)]:
      named += [x.path for x in _Unmatched(ours, theirs)]
      yield from differences
  wanted = {w.path: w for w in twin.Weights()}
  given = {
    w.path: w
    for layer in own.values()
    for w in layer.OwnWeights().values()
    if w not in lora.Adapters(w.owner)
  }
  for path in filter(IsNew, given | wanted):
    if path not in wanted:
      yield f'it has no place for the weight {path}'
    elif path in given and given[path].shape != wanted[path].shape:
      yield f'{path} is {list(given[path].shape)}, not {list(wanted[path].shape)}'
    elif path not in given and path.rpartition('.')[2] not in _BIASES:  # Those are 0.
      yield f'it needs a weight {path}'


def _IsKindOf(ours: Any, theirs: Any) -> bool:
  if isinstance(theirs, layers.SimpleFullSoftmax):  # It may be sliced or not.
    return not isinstance(ours, layers.EntmaxSoftmax)
  is_dense = isinstance(theirs, layers.ProjectionLayer)
  return isinstance(ours, layers.ProjectionLayer if is_dense else type(theirs))


def _Unmatched(ours: Any, theirs: Any) -> Iterator[Any]:
  for a, b in (ours, theirs), (theirs, ours):
    for name in a.children.keys() - b.children.keys():
      yield from a.children.GetSlice([name]).Flatten()


def _Differences(ours: Any, theirs: Any) -> Iterator[str]:
  for name, wanted in theirs.params.IterParams():
    if name in _HARMLESS or 'dropout' in name or name not in ours.params:
      continue
    given = ours.params.Get(name)
    if _IsTemplate(given) and _IsTemplate(wanted):  # The children are compared.
      continue
    if _Plain(given) != _Plain(wanted):
      yield f'{paths.Join(ours.path, name)} is {_Shown(given)}, not {_Shown(wanted)}'


def _IsTemplate(value: Any) -> bool:
  first = value[0] if isinstance(value, list) and value else value
  return isinstance(first, config.Params)


def _Plain(value: Any) -> Any:
  if isinstance(value, list | tuple):
    return [*map(_Plain, value)]
  if isinstance(value, float):
    return float(f'{value:.12g}')
  return 'SWISH' if value == 'SILU' else value


def _Shown(value: Any) -> str:
  is_layer = isinstance(value, config.InstantiableParams)
  return f'a {value.cls.__name__}' if is_layer else repr(value)
