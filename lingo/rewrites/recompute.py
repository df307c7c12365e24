"""Recomputation: less memory for activations, at the price of a second forward pass."""

from collections.abc import Callable
from typing import Any

from lingo import core
from lingo.core import building, context, replay
from lingo.rewrites import selecting, sequences


class Recompute(selecting.SelectingRewrite):
  """Keeps only the inputs of the selected layers, and runs them again for gradients."""

  ORDER = building.RECOMPUTATION

  def Finish(self, root: core.BaseLayer) -> None:
    for layer in self.Selected(root):
      if _Recompute not in layer.call_wrappers:
        layer.call_wrappers.append(_Recompute)


class RecomputeCheckpoints(selecting.SelectingRewrite):
  """Along a sequence of layers, keeps only the outputs of the selected ones."""

  ORDER = building.RECOMPUTATION

  def Finish(self, root: core.BaseLayer) -> None:
    sequences.Attach(self.Selected(root), 'kept')


def _Recompute(
  proceed: Callable[..., Any], method: Any, theta: Any, /, *args: Any, **kwargs: Any
) -> Any:
  if context.Current().is_eval:
    return proceed(theta, *args, **kwargs)
  return replay.Recomputed(proceed, theta, *args, **kwargs)
