"""Which axis of each variable a mesh splits, and what that leaves on a device."""

import math
from collections.abc import Sequence
from typing import Any

from lingo import errors
from lingo.model import settings
from lingo.runtime.state import live_model, sizes

DATA, MODEL = settings.MESH_AXES
_SPLIT = ('experts', 'heads', 'hidden', 'vocab')

# For each axis of a tensor, the axis of the mesh that splits it, or None.
Splits = tuple[str | None, ...]


def Shape(model: live_model.LiveModel) -> dict[str, int]:
  """Returns the size of each axis of the plan's mesh; nothing if it has none."""
  return settings.MeshShape(model.task.params.train.plan.mesh)


def SplitsOf(model: live_model.LiveModel, path: str, shape: Sequence[int]) -> Splits:
  """State that has the shape of its weight is split as that is. Other state is not."""
  weight, count = model.weights.get(path), Shape(model).get(MODEL, 1)
  splits: list[str | None] = [None] * len(shape)
  if count == 1 or weight is None or tuple(shape) != weight.shape:
    return tuple(splits)
  for i, (name, size) in enumerate(zip(weight.axes or (), shape, strict=False)):
    if name in _SPLIT and size > 1:  # The one head of multi-query attention is shared.
      if size % count:
        raise errors.ConfigError(
          f"The mesh's {MODEL}:{count} does not divide the {name!r} axis of "
          f'{weight.path}, which has size {size}.'
        )
      splits[i] = MODEL
      break
  return tuple(splits)


def Share(shape: Sequence[int], splits: Splits, mesh: dict[str, int]) -> list[int]:
  """Returns the shape of what one device holds."""
  return [n // mesh[by] if by else n for n, by in zip(shape, splits, strict=True)]


def Report(model: live_model.LiveModel) -> dict[str, Any]:
  """Returns each weight's layout and bytes on a device, and their totals."""
  mesh = Shape(model)

  def Bytes(path: str, x: Any) -> int:
    return (
      math.prod(Share(x.shape, SplitsOf(model, path, x.shape), mesh)) * x.dtype.size
    )

  layout: dict[str, Any] = {}
  for path, weight in model.weights.items():
    splits = SplitsOf(model, path, weight.shape)
    layout[path] = {
      'axes': list(weight.axes or [None] * len(splits)),
      'split_over': list(splits),
      'share': Share(weight.shape, splits, mesh),
      'weight_bytes': Bytes(path, weight),
      'optimizer_bytes': 0,
    }
  for key, spec in sizes.StateSpecs(model).Leaves().items():
    if key.path:
      layout[key.path]['optimizer_bytes'] += Bytes(key.path, spec)
  totals = {
    name: sum(entry[name] for entry in layout.values())
    for name in ('weight_bytes', 'optimizer_bytes')
  }
  return {'mesh': mesh, 'layout': layout, 'per_device': totals}
