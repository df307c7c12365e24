"""Which axes of each variable a mesh splits, and what that leaves on a device."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

from lingo import core, errors
from lingo.core import placement
from lingo.core.placement import EXPERT, FSDP, MODEL
from lingo.model import settings
from lingo.runtime.parallel.pipeline import layout
from lingo.runtime.state import live_model, sizes

_MOST_UNSPLIT = 0.1  # The share of weights that `fsdp` may leave whole with no warning.

# For each axis of a tensor, the axis or axes of the mesh that split it, or None.
Splits = tuple[Any, ...]

_log = logging.getLogger(__name__)


def Shape(model: live_model.LiveModel) -> dict[str, int]:
  """Returns the size of each axis of the plan's mesh; nothing if it has none."""
  return settings.MeshShape(model.task.params.train.plan.mesh)


def SplitsOf(
  mesh: Mapping[str, int], weight: core.Weight | None, shape: Sequence[int]
) -> Splits:
  """Returns those of `weight`, or of a tensor of its state that has this shape.

  Named axes are split only in the weight's own shape. `fsdp` takes the longest other.
  """
  splits: list[str | None] = [None] * len(shape)
  if weight and weight.axes and tuple(shape) == weight.shape:
    splits = placement.MeshAxes(mesh, weight.axes, shape)
    for name, size, by in zip(weight.axes, shape, splits, strict=False):
      if by and size % mesh[by]:
        raise errors.ConfigError(
          f"The mesh's {by}:{mesh[by]} does not divide the {name!r} axis of "
          f'{weight.path}, which has size {size}.'
        )
  if (count := mesh.get(FSDP, 1)) > 1:
    free = [i for i, n in enumerate(shape) if not splits[i] and n % count == 0]
    if free:
      splits[max(free, key=shape.__getitem__)] = FSDP
  return tuple(splits)


def Share(shape: Sequence[int], splits: Splits, mesh: Mapping[str, int]) -> list[int]:
  """Returns the shape of what one device holds."""
  return [n // mesh[by] if by else n for n, by in zip(shape, splits, strict=True)]


def Check(model: live_model.LiveModel) -> None:
  """Refuses a mesh that does not fit the model, or the rest of the plan."""
  plan, shape = model.task.params.train.plan, Shape(model)
  for name in 'replicas', 'lanes':
    if plan.Get(name) > 1:
      raise errors.ConfigError(
        f'--mesh={plan.mesh} does not combine with --{name}={plan.Get(name)}. Give '
        f'--{name}=1, or --mesh=none.'
      )
  hook = core.BaseLayer.PostTrainingStepUpdate
  clashes = ['pipeline stages and placement'] * layout.IsPlaced(model)
  clashes += [
    f'{type(layer).__name__}.PostTrainingStepUpdate'
    for layer in model.task.Layers()
    if type(layer).PostTrainingStepUpdate is not hook
  ]
  if clashes:
    raise errors.ConfigError(
      f'--mesh={plan.mesh} does not combine with {clashes[0]}. Leave that out, or give '
      '--mesh=none.'
    )
  if (size := math.prod(shape.values())) % plan.workers:
    raise errors.ConfigError(
      f'--workers={plan.workers} does not divide the {size} devices of --mesh={plan.mesh}.'
    )
  splits = {w: SplitsOf(shape, w, w.shape) for w in model.weights.values()}
  for axis, why in (
    (MODEL, "names an axis 'experts', 'heads', 'hidden' or 'vocab' in its `axes`"),
    (EXPERT, "names an axis 'experts' in its `axes`"),
    (FSDP, f'has a free axis that {shape.get(FSDP)} divides'),
  ):
    if shape.get(axis, 1) > 1 and not any(axis in x for x in splits.values()):
      raise errors.ConfigError(
        f"The mesh's {axis!r} axis has nothing to split: no weight {why}."
      )


def NoteWholeWeights(model: live_model.LiveModel) -> None:
  shape, weights = Shape(model), model.weights.values()
  whole = [w for w in weights if FSDP not in SplitsOf(shape, w, w.shape)]
  share = sum(w.size for w in whole) / sum(w.size for w in weights)
  if shape.get(FSDP, 1) > 1 and share > _MOST_UNSPLIT:
    _log.warning(
      f"The mesh's {FSDP}:{shape[FSDP]} divides no axis of {share:.0%} of the weights, "
      f'such as {max(whole, key=lambda w: w.size).path}, and so leaves them whole.'
    )


def Report(model: live_model.LiveModel) -> dict[str, Any]:
  """Returns each weight's layout and bytes on a device, and their totals."""
  mesh = Shape(model)

  def Bytes(weight: core.Weight, x: Any) -> int:
    share = Share(x.shape, SplitsOf(mesh, weight, x.shape), mesh)
    return math.prod(share) * x.dtype.size

  entries: dict[str, Any] = {}
  for path, weight in model.weights.items():
    splits = SplitsOf(mesh, weight, weight.shape)
    entries[path] = {
      'axes': list(weight.axes or [None] * len(splits)),
      'split_over': list(splits),
      'share': Share(weight.shape, splits, mesh),
      'weight_bytes': Bytes(weight, weight),
      'optimizer_bytes': 0,
    }
  for key, spec in sizes.StateSpecs(model).Leaves().items():
    if key.path:
      entries[key.path]['optimizer_bytes'] += Bytes(model.weights[key.path], spec)
  totals = {
    name: sum(entry[name] for entry in entries.values())
    for name in ('weight_bytes', 'optimizer_bytes')
  }
  return {'mesh': mesh, 'layout': entries, 'per_device': totals}
