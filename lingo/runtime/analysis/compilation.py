"""Compiles a step for a mesh whose devices are not there, and tells what it would cost."""

import dataclasses
import json
import math
import pathlib
import re
import shutil
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from lingo import errors, fs
from lingo.core import NestedMap, context
from lingo.data import base_input
from lingo.model import stages
from lingo.runtime.analysis import probe
from lingo.runtime.parallel import devices, plan, train_step
from lingo.runtime.parallel.mesh import (
  collectives,
  jax_internals,
  sharded_model,
  sharded_step,
  sharding,
)
from lingo.runtime.parallel.workers import cluster
from lingo.runtime.state import live_model
from lingo.runtime.step import flops

FORMAT_VERSION = 1
_STEPS = 4
_TOLERANCE, _LOW_PRECISION_TOLERANCE = 1e-4, 1e-2


class Compilation:
  """The step of a stage, for a random batch of its input's shapes. It has no weights."""

  def __init__(self, stage: stages.ResolvedStage, is_portable: bool = False) -> None:
    """A portable step, as `Write` wants, has none of the workarounds for a CPU."""
    if stage.task.input is None:
      raise errors.ConfigError('The experiment has no training input: define Train().')
    devices.LeaveGpusAlone()
    self._stage, self._source = stage, stage.task.input.Instantiate()
    self._model = model = sharded_model.ShardedModel(stage, cluster.Team(), True)
    sharding.Check(model)
    if is_portable:
      model.grid.ambient = context.Mesh(model.grid.shape, 'gpu')
    self._step, self._specs = train_step.TrainStep(model), model.Specs()
    self._batch = self._source.SyntheticBatch()
    self.program, _ = self._Compile(0, self._batch)

  def _Compile(self, step: int, batch: NestedMap) -> tuple[Any, list[Any]]:
    executor = self._step.executor
    assert isinstance(executor, sharded_step.Sharded)
    with live_model.BlamingTheConfig():
      return executor.Compile(
        self._specs, self._step.Inputs(step, executor.Stage(batch))
      )

  def Collectives(self) -> list[collectives.Collective]:
    return collectives.Find(self.program.compiled.as_text())

  def Report(self) -> dict[str, Any]:
    grid, found = self._model.grid, self.Collectives()
    state = _BytesOnADevice(self._specs.values())
    inputs = _BytesOnADevice(self.program.arguments) - state
    temporary = self.program.compiled.memory_analysis().temp_size_in_bytes
    return {
      'mesh': grid.shape,
      'devices': grid.size,
      'parameters': sum(w.size for w in self._model.weights.values()),
      'batch_rows': base_input.NumRows(self._batch),
      'state_bytes_per_device': state,
      'input_bytes_per_device': inputs,
      'temporary_bytes_per_device': temporary,
      'total_bytes_per_device': state + inputs + temporary,
      'flops': flops.CountFlops(self.program.graph),
      'collectives': {
        kind: {
          'count': sum(x.times for x in found if x.kind == kind),
          'bytes': sum(x.times * x.bytes for x in found if x.kind == kind),
        }
        for kind in collectives.KINDS
      },
    }

  def Write(self, out: pathlib.Path) -> None:
    """Writes all that `replay.py` needs. The losses to expect are those of one device."""
    program, grid = self.program, self._model.grid
    if program.needs_host:
      raise errors.ConfigError(
        'Some ops of this step run on the host, so StableHLO cannot hold all of it.'
      )
    reference = self._OnOneDevice()
    step, name = (
      train_step.TrainStep(reference),
      reference.LearnersOf(self._batch)[0].loss_name,
    )
    with fs.Publishing(out) as folder, devices.ExactFloat32():
      folder.mkdir()
      leaves = reference.variables.Leaves()
      _WriteArrays(folder / 'state.npz', [leaves[key] for key in self._specs])
      losses = []
      for now in range(_STEPS):
        batch = self._source.SyntheticBatch(now)
        same, fed = self._Compile(now, batch)
        if same is not program:
          break
        _WriteArrays(folder / f'inputs-{now}.npz', fed)
        losses.append(step(now, batch)[name])
      is_low = re.search(r'[<x]b?f16>', program.text)
      about = {
        'format_version': FORMAT_VERSION,
        'mesh': grid.shape,
        'state_count': len(self._specs),
        'arguments': list(map(_Describe, program.arguments)),
        'results': list(map(_Describe, program.outputs)),
        'loss_index': self._step.metric_names.index(name),
        'losses': losses,
        'tolerance': _LOW_PRECISION_TOLERANCE if is_low else _TOLERANCE,
      }
      (folder / 'step.json').write_text(json.dumps(about))
      # Without the places in the source, which name this machine's folders.
      text = re.sub(r'loc\("[^"]*":\d+:\d+[^)]*\)', 'loc(unknown)', program.text)
      (folder / 'step.mlir').write_text(text)
      bridge = pathlib.Path(jax_internals.__file__)
      for file in bridge, bridge.with_name('replay.py'):
        shutil.copyfile(file, folder / file.name)

  def _OnOneDevice(self) -> live_model.LiveModel:
    stage = self._stage
    task = stage.task.Copy()
    task.train.plan.Set(mesh='', workers=1)
    return probe.Loaded(
      plan.Build(dataclasses.replace(stage, task=task), cluster.Team())
    )


def _BytesOnADevice(specs: Iterable[Any]) -> int:
  return sum(
    math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in specs
  )


def _Describe(spec: Any) -> dict[str, Any]:
  return {
    'shape': spec.shape,
    'dtype': spec.dtype.name,
    'splits': list(spec.sharding.spec),
  }


def _WriteArrays(path: pathlib.Path, values: Sequence[Any]) -> None:
  """As bytes, since NumPy's files have no bfloat16."""
  np.savez(path, *(np.asarray(x).reshape(-1).view(np.uint8) for x in values))
