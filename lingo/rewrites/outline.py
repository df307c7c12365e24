"""Outlining: layers of equal config are traced, or even compiled, only once."""

import logging
from collections.abc import Callable, Hashable
from typing import Any

from lingo import config, core
from lingo.core import building, context, pure_call, shared_trace
from lingo.rewrites import likeness, selecting, sequences

_log = logging.getLogger(__name__)


class Outline(selecting.SelectingRewrite):
  """Selected layers of equal config share one traced function, or run as one loop."""

  ORDER = building.OUTLINING

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('loop', False, 'Whether neighbours in a list loop over stacked weights.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    self._kinds: dict[core.BaseLayer, int] = {}
    self._traces: dict[Hashable, tuple[shared_trace.SharedTrace, str]] = {}

  def Selected(self, root: core.BaseLayer) -> list[core.BaseLayer]:
    """For a loop, selecting a stack is selecting its layers."""
    found: list[core.BaseLayer] = []
    for layer in super().Selected(root):
      items = [x for x in layer.children.Flatten() if sequences.PlaceInList(x)]
      is_stack = self.params.loop and items and not sequences.PlaceInList(layer)
      found += items if is_stack else [layer]
    return list(dict.fromkeys(found))

  def Finish(self, root: core.BaseLayer) -> None:
    layers = self.Selected(root)
    if self.params.loop:
      sequences.Attach(layers, 'looped')
      return
    for layer in layers:
      layer.call_wrappers.append(self._Call)
    seen: list[Any] = []
    for layer in layers:
      mine = likeness.Likeness(layer)
      kind = next((i for i, x in enumerate(seen) if likeness.AreAlike(x, mine)), None)
      self._kinds[layer] = len(seen) if kind is None else kind
      seen += [mine] if kind is None else []

  def _Call(
    self,
    proceed: Callable[..., Any],
    method: Any,
    theta: Any,
    /,
    *args: Any,
    **kwargs: Any,
  ) -> Any:
    current = context.Current()
    if current.is_eval:
      return proceed(theta, *args, **kwargs)
    layer, call = current.layer, pure_call.PureCall(proceed, theta, *args, **kwargs)
    shared = (self._kinds[layer], method, call.Signature())
    private = (layer, *shared)
    if not (found := self._traces.get(shared) or self._traces.get(private)):
      found = shared_trace.SharedTrace(call), layer.path
      self._traces[private if likeness.NamesItself(call, layer) else shared] = found
      if not found[0].is_pure:
        _log.warning(
          f'{layer.path} and its like are not outlined: it reads a tensor or a variable '
          'that is neither in theta nor an argument.'
        )
    trace, path = found
    if not trace.is_pure:
      return proceed(theta, *args, **kwargs)
    return call.Finish(trace(call, call.inputs), trace.call, {path: layer.path})
