"""Replays and times the training step in this folder, which `lingo compile --out` wrote.

It needs only JAX, and uses the devices that JAX finds. If they are fewer than the mesh
has, it runs on one. The exit status is 1 if a loss is not the one to expect.
"""

import argparse
import json
import math
import pathlib
import statistics
import sys
import time
from typing import Any

import jax
import jax_internals
import numpy as np

_FORMAT_VERSION = 1
_FOLDER = pathlib.Path(__file__).parent


class Replay:
  def __init__(self) -> None:
    self.about = json.loads((_FOLDER / 'step.json').read_text())
    if self.about['format_version'] != _FORMAT_VERSION:
      sys.exit('step.json is of another version than this file.')
    shape = self.about['mesh']
    jax_internals.SplitCpu(math.prod(shape.values()))
    if len(jax.devices()) < math.prod(shape.values()):
      shape = dict.fromkeys(shape, 1)
    self.mesh = jax_internals.MakeMesh(
      shape, jax.devices()[: math.prod(shape.values())]
    )
    self._arguments = list(map(self._Spec, self.about['arguments']))
    self._held = self.about['state_count']

  def _Spec(self, entry: dict[str, Any]) -> jax.ShapeDtypeStruct:
    splits = (tuple(by) if isinstance(by, list) else by for by in entry['splits'])
    sharding = jax.NamedSharding(self.mesh, jax.sharding.PartitionSpec(*splits))
    dtype = jax.numpy.dtype(entry['dtype'])
    return jax.ShapeDtypeStruct(entry['shape'], dtype, sharding=sharding)

  def Compile(self, is_exact: bool) -> Any:
    """Unless `is_exact`, an accelerator may round the inputs of float32 products."""
    text = (_FOLDER / 'step.mlir').read_text()
    if is_exact:
      text = text.replace('[DEFAULT, DEFAULT]', '[HIGHEST, HIGHEST]')
      text = text.replace('<precision DEFAULT>', '<precision HIGHEST>')
    results = list(map(self._Spec, self.about['results']))
    return jax_internals.Compile(text, self.mesh, self._arguments, results, self._held)

  def _Read(self, name: str, specs: list[jax.ShapeDtypeStruct]) -> list[jax.Array]:
    with np.load(_FOLDER / name) as file:
      return [
        jax.device_put(file[f'arr_{i}'].view(x.dtype).reshape(x.shape), x.sharding)
        for i, x in enumerate(specs)
      ]

  def Run(self, compiled: Any, steps: int) -> tuple[list[float], list[float]]:
    """Returns each step's loss and seconds. The inputs repeat when they run out."""
    state = self._Read('state.npz', self._arguments[: self._held])
    inputs = [
      self._Read(f'inputs-{i}.npz', self._arguments[self._held :])
      for i in range(len(self.about['losses']))
    ]
    losses, seconds = [], []
    for step in range(steps):
      start = time.perf_counter()
      *state, metrics = jax.block_until_ready(
        compiled(*state, *inputs[step % len(inputs)])
      )
      seconds.append(time.perf_counter() - start)
      losses.append(float(np.asarray(metrics)[0, self.about['loss_index']]))
    return losses, seconds


def Main() -> int:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument('--steps', type=int, default=10, help='how many to time')
  steps, replay = max(1, parser.parse_args().steps), Replay()
  expected, device = replay.about['losses'], replay.mesh.devices.flat[0]
  compiled = replay.Compile(is_exact=True)
  losses, _ = replay.Run(compiled, len(expected))
  if device.platform != 'cpu':
    compiled = replay.Compile(is_exact=False)
  gap = float(np.max(np.abs(np.divide(losses, expected) - 1)))
  report = {
    'device': device.device_kind,
    'mesh': dict(replay.mesh.shape),
    'losses': losses,
    'expected': expected,
    'largest_relative_gap': gap,
    'agrees': gap <= replay.about['tolerance'],
    'step_seconds': statistics.median(replay.Run(compiled, steps + 1)[1][1:]),
  }
  print(json.dumps(report, indent=2))
  return 0 if report['agrees'] else 1


if __name__ == '__main__':
  sys.exit(Main())
