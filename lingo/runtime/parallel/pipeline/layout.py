"""Turns a model's assignments into a stage and a device for every op and weight."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from lingo import core, errors
from lingo.core import NestedMap, graphs, placement
from lingo.runtime.parallel import cutting, devices
from lingo.runtime.parallel.cutting import Slot
from lingo.runtime.parallel.pipeline import balancing
from lingo.runtime.state import live_model
from lingo.runtime.state.train_state import Tensors
from lingo.runtime.step import gradients, microbatches

_FIRST = Slot(0, 0, 0)


@dataclasses.dataclass(frozen=True)
class Layout:
  """Where in a pipeline each op and weight goes.

  Attributes:
    ops: The slot of each op of the forward pass that depends on weights or data.
    weights: By path, the first slot that reads it. Its variables are on that device.
    calls: From `Plan`, the calls of layers that made those ops.
  """

  ops: dict[tf.Operation, Slot]
  weights: dict[str, Slot]
  calls: balancing.Call | None = None


def IsPlaced(model: live_model.LiveModel) -> bool:
  """Whether the step runs assignments, and so as a pipeline, if only of one stage."""
  stages = model.task.params.train.plan.stages
  return any(placement.Assignments(model.task)) if stages is None else stages > 1


def StageCount(model: live_model.LiveModel) -> int:
  assigned = (found.stage or 0 for *_, found in placement.Assignments(model.task))
  return model.task.params.train.plan.stages or max(assigned, default=0) + 1


def Forward(
  model: live_model.LiveModel, state: Tensors, step: Any, part: microbatches.Part
) -> tuple[gradients.Pairs, Tensors]:
  """`CallTask`, in a graph that is going to be cut."""
  graph, theta = tf.compat.v1.get_default_graph(), model.Theta(state)
  return gradients.CallTask(
    model.task, theta, step, part.batch, rows=part.rows, cut_graph=graph
  )


def Plan(model: live_model.LiveModel, task: int = 0) -> Layout:
  """Lays out a model, after balancing its stages if it assigns none. It may be dry.

  The batch is synthetic, so the result does not depend on where a run resumes.
  """
  batch = model.task.input_generator.SyntheticBatch(task)
  scalar, count = tf.TensorSpec([], tf.int64), StageCount(model)
  specs = {path: weight.spec for path, weight in model.weights.items()}
  part = microbatches.Part(batch.Transform(tf.convert_to_tensor), scalar)

  def Trace() -> Any:
    with live_model.BlamingTheConfig(), balancing.RecordingCalls(model.task) as calls:
      graph, args, _ = cutting.Trace(lambda *a: Forward(model, *a), specs, scalar, part)
    return graph.get_operations(), args, calls

  ops, (state, _, given), calls = Trace()
  if count > 1 and all(core.PlacementOf(op).stage is None for op in ops):
    balancing.Balance(ops, calls, count)
    ops, (state, _, given), calls = Trace()
  return dataclasses.replace(Resolve(ops, state, given.batch, count), calls=calls)


def PlaceWeights(model: live_model.LiveModel) -> None:
  """Says where each variable is to be made. Call it before `model.Load`."""
  if IsPlaced(model) and not any(w.device for w in model.weights.values()):
    layouts = [Plan(model, i) for i in range(len(model.task._Tasks()))]
    names = max(map(DeviceNames, layouts), key=len)
    for path, weight in model.weights.items():
      weight.device = names[max(found.weights[path].device for found in layouts)]


def DeviceNames(found: Layout) -> list[str]:
  return devices.Names(max(slot.device for slot in found.ops.values()) + 1)


def Resolve(
  ops: list[tf.Operation], state: Mapping[str, tf.Tensor], batch: NestedMap, count: int
) -> Layout:
  """An op with no assignment follows its inputs or, if they are weights, its readers."""
  given = {x.op for x in (*state.values(), *batch.Flatten())}
  effects = [op for op in ops if op.op_def.is_stateful]
  seeds = [*batch.Flatten(), *(x for op in effects for x in op.outputs)]
  active = graphs.Downstream(ops, seeds) | set(effects)
  weighty = graphs.Downstream(ops, state.values())
  slots: dict[tf.Operation, Slot] = {}
  floating = []
  for op in ops:
    if op in given or not (op in active or op in weighty):
      continue
    wanted = core.PlacementOf(op)
    earlier = {slots[x.op]: x.op for x in op.inputs if x.op in slots}
    if wanted.stage is wanted.index is None and not earlier and op not in active:
      floating.append(op)
      continue
    latest = max(earlier, default=_FIRST)
    stage = latest.stage if wanted.stage is None else wanted.stage
    if stage < latest.stage:
      raise errors.ConfigError(
        f'This split is impossible: {_Name(op)}, in stage {stage}, needs a result of '
        f'{_Name(earlier[latest])}, in stage {latest.stage}. Data must flow from each '
        'stage to later ones only.'
      )
    default = latest.device if wanted.stage is None else stage
    device = default if wanted.index is None else wanted.index
    slots[op] = cutting.After(earlier, stage, device)

  def FirstReader(op: tf.Operation) -> Slot:
    readers = (reader for x in op.outputs for reader in x.consumers())
    return min((slots[r] for r in readers if r in slots), default=_FIRST)

  for op in reversed(floating):
    slots[op] = FirstReader(op)
  slots = {op: slots[op] for op in ops if op in slots}  # In the order of their making.
  _CheckStages(slots, count)
  return Layout(slots, {path: FirstReader(x.op) for path, x in state.items()})


def _CheckStages(slots: Mapping[tf.Operation, Slot], count: int) -> None:
  used = {slot.stage for slot in slots.values()}
  if (last := max(used, default=0)) >= count:
    op = next(op for op, slot in slots.items() if slot.stage == last)
    raise errors.ConfigError(
      f'{_Name(op)} is in stage {last}, and the plan has {count}, counted from 0. '
      f'Give --stages={last + 1}.'
    )
  if empty := sorted(set(range(count)) - used):
    raise errors.ConfigError(
      f'Nothing is assigned to stage {empty[0]} of {count}, counted from 0. Assign a '
      'layer to every stage, or none at all to have them balanced.'
    )


def _Name(op: tf.Operation) -> str:
  return op.name.removeprefix('model/')
