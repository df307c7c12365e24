"""Says what a layout puts where, for `lingo inspect`."""

import collections
from typing import Any

from lingo.runtime.parallel import cutting
from lingo.runtime.parallel.pipeline import balancing, layout
from lingo.runtime.state import live_model, sizes


def LayerPlaces(found: layout.Layout) -> dict[str, dict[str, list[int]]]:
  """Returns, by path, the stages and devices on which each layer's ops run."""
  assert found.calls is not None
  ops = next(iter(found.ops)).graph.get_operations()
  slots: dict[str, set[cutting.Slot]] = collections.defaultdict(set)
  for call in list(found.calls.All())[1:]:
    mine = {found.ops[op] for op in ops[call.start : call.stop] if op in found.ops}
    slots[call.layer.path] |= mine
  return {
    path: {
      'stage': sorted({slot.stage for slot in mine}),
      'device': sorted({slot.device for slot in mine}),
    }
    for path, mine in slots.items()
  }


def Stages(model: live_model.LiveModel, found: layout.Layout) -> list[dict[str, Any]]:
  """Returns each stage's devices, what it stores, and its estimated share of the work."""
  state = sizes.StateBytes(model)
  total = sum(map(balancing.Cost, found.ops))
  entries = []
  for stage in range(layout.StageCount(model)):
    ops = {op: slot for op, slot in found.ops.items() if slot.stage == stage}
    weights = [w for k, w in model.weights.items() if found.weights[k].stage == stage]
    entries.append(
      {
        'stage': stage,
        'device': sorted({slot.device for slot in ops.values()}),
        'parameters': sum(w.size for w in weights),
        'weight_bytes': sum(w.size * w.dtype.size for w in weights),
        'optimizer_bytes': sum(state[w.path] for w in weights),
        'work': sum(map(balancing.Cost, ops)) / total,
      }
    )
  return entries
