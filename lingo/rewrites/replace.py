"""Replace: swaps layers for those of another class, and carries their weights over."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from lingo import config, core, errors
from lingo.core import building, selectors
from lingo.rewrites import conversion, selecting


class Replace(selecting.SelectingRewrite):
  """Builds a `new_class` in the place of each selected layer, from the same fields.

  A weight is copied from the one of the same path, unless it is computed by `weights` or
  by the new class's method `WeightsFrom(old_theta)`, or is listed in `fresh` or in the
  class's `FRESH_WEIGHTS`.
  """

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('new_class', None, 'The class of the new layers.')
    p.Define(
      'fields', {}, 'Their other fields. A function is called with the old layer.'
    )
    p.Define(
      'drop_fields', [], 'Set fields of the old layers that are not carried over.'
    )
    p.Define('weights', None, 'A function (old theta, new layer) -> {key: new value}.')
    p.Define('fresh', [], 'Globs, within a new layer, of weights that start afresh.')
    p.Define('discard', [], 'Globs, within an old layer, of weights that may be lost.')
    p.Define('same_outputs', True, 'Whether `lingo verify` requires the same outputs.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    if 'new_class' in params and not (
      inspect.isclass(params.new_class) and issubclass(params.new_class, core.BaseLayer)
    ):
      raise errors.ConfigError(
        f'Replace needs a layer class as new_class: {params.new_class!r}.'
      )
    self._select = selectors.AsList(params.select)
    self._seen: list[tuple[str, type | None]] = []
    self._pairs: list[tuple[core.BaseLayer, core.BaseLayer]] = []
    self._open: list[set[str]] = []

  def BuildLayer(
    self, site: building.Site, params: Any, build: Callable[[Any], Any]
  ) -> Any:
    self._seen.append((selectors.Relative(site.path, self.scope) or '', params.cls))
    # A child that only the new layer has stays, so that a class can wrap the old one.
    is_added = self._open and site.path not in self._open[-1]
    if is_added or not any(selectors.Matches(s, *self._seen[-1]) for s in self._select):
      return build(params)
    plain = building.Build(dry=True, shared=dict(site.build.shared))
    old = building.BuildAt(dataclasses.replace(site, build=plain, rewrites=()), params)
    building.FinishRewrites(old)  # Those of any child task in it.
    self._open.append({layer.path for layer in old.Layers()})
    last = build(self._NewParams(params, old))
    self._open.pop()
    # A later Replace may have taken the new layer's place in turn.
    new = conversion.FirstAt(last)
    building.BuildOf(new).replaced[new] = old
    self._pairs.append((old, new))
    return last

  def _NewDefaults(self, old: core.BaseLayer) -> config.InstantiableParams:
    """The config of what takes the place of `old`, before fields are carried over."""
    return self.params.new_class.Params()

  def _NewParams(self, given: Any, old: core.BaseLayer) -> config.InstantiableParams:
    p = self.params
    new, default = self._NewDefaults(old), given.cls.Params()
    dropped = ['cls', *selectors.AsList(p.drop_fields)]
    for name, value in given.Copy().IterParams():
      if name in dropped:
        continue
      if name in new:
        setattr(new, name, value)
      elif name not in default or repr(value) != repr(default.Get(name)):
        raise errors.ConfigError(
          f'Replacing {old.path} would drop its field {name!r}, which is set and which '
          f'{new.cls.__name__} lacks. List it in drop_fields to allow that.'
        )
    for name, value in p.Copy().fields.items():
      is_function = inspect.isroutine(value) or isinstance(value, functools.partial)
      new.Set(**{name: value(old) if is_function else value})
    return new

  def Finish(self, root: core.BaseLayer) -> None:
    for selector in self._select:
      if not any(selectors.Matches(selector, *seen) for seen in self._seen):
        raise selectors.NoMatchError(selector, self._seen)
    for old, new in self._pairs:
      conversion.Link(self, old, new)

  def Touched(self, root: core.BaseLayer) -> list[str]:
    return [old.path for old, _ in self._pairs]

  def Tolerance(self) -> float | None:
    return super().Tolerance() if self.params.same_outputs else None


def LastReplaces(root: core.BaseLayer, count: int) -> list[core.Rewrite]:
  found = [r for r in building.BuildOf(root).rewrites if isinstance(r, Replace)]
  return list(found[len(found) - count :])


def ReplaceIn(model: core.BaseLayer, *replaces: config.InstantiableParams) -> Any:
  """Returns a copy of a live model with `replaces` applied to it and to its weights."""
  if model.parent is not None:
    raise errors.ConfigError(f'ReplaceIn takes the root of a model, not {model}.')
  if not all(issubclass(p.cls, Replace) for p in replaces):
    raise errors.ConfigError('ReplaceIn takes only the Params of Replace rewrites.')
  rewrites = [*(r.params for r in building.BuildOf(model).rewrites), *replaces]
  params = model.params.Copy()
  if 'rewrites' in params:  # A task's config goes on describing it.
    params.rewrites, rewrites = rewrites, []
  new = core.BuildModel(params, rewrites, dry=True)
  old = {w.path: tf.convert_to_tensor(w.Materialize()) for w in model.Weights()}
  values = conversion.ConvertValues(new, LastReplaces(new, len(replaces)), old)
  for weight in new.Weights():
    weight.Materialize(values[weight.path])
  return new
