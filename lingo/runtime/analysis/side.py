"""One of the two runs of a bisection, in a process that holds that run's own code."""

import atexit
import contextlib
import dataclasses
import hashlib
import itertools
import logging
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import errors, startup
from lingo.config import overrides
from lingo.core import recording
from lingo.data import tally
from lingo.runtime.analysis import bits, dissection, rerun
from lingo.runtime.parallel import devices
from lingo.runtime.state import saved
from lingo.runtime.step import batches
from lingo.runtime.storage import history

_RECORDS_AT_ONCE = 10_000


@dataclasses.dataclass(frozen=True)
class Mark:
  """Digests of a step's batch and of the state after it, with the step's metrics."""

  step: int
  batch: str
  state: str
  metrics: dict[str, float | None]

  def Agrees(self, other: 'Mark') -> bool:
    """Batches may differ in what the model does not read."""
    is_same = not rerun.DifferingMetrics(self.metrics, other.metrics)
    return is_same and self.state == other.state


class Side:
  """Its methods are called on both sides at once, which keep in step through `peer`."""

  def __init__(
    self, logdir: str, datadir: str | None, peer: Connection, is_quiet: bool
  ) -> None:
    startup.ShowLog()
    logger = logging.getLogger('lingo')
    logger.setLevel(logging.ERROR if is_quiet else logging.INFO)
    logger.handlers[0].addFilter(lambda record: record.levelno != logging.WARNING)
    devices.Reserve(devices.LEAST_CPUS)  # `Try` may need them, when it is too late.
    self._rerun = rerun.Rerun(logdir, datadir=datadir, saved_code=True)
    atexit.register(self._rerun.close)
    self._peer = peer
    self._taken: rerun.Taken | None = None
    self._tensors: dict[str, tuple[str | None, Any]] = {}

  def Facts(self, step: int) -> dict[str, Any]:
    setup, own = self._rerun.SetupOf(step), self._rerun
    # An input may read its files for each batch too, and then the cache is not enough.
    has_failed = setup.is_recalled and own.departure is not None
    return {
      'config': setup.config,
      'has_other_data': setup.has_other_data or has_failed,
      'is_recalled': setup.is_recalled,
      'caveats': own.caveats,
      'departure': own.departure,
    }

  def Race(self, start: int | None, stop: int) -> Mark:
    """Returns its mark of the first step that differs, or else of `stop`."""

    def Observe(taken: rerun.Taken) -> bool:
      self._taken, self._mark = taken, _MarkOf(self._rerun, taken)
      return not self._mark.Agrees(self._Exchange(self._mark))

    with self._Talking():
      self._rerun.Seek(start or 0, stop)
      if start is None:
        self._mark = _InitialMark(self._rerun)
        if not self._mark.Agrees(self._Exchange(self._mark)):
          return self._mark
      self._rerun.Advance(start or 0)
      self._rerun.Advance(stop, Observe, keep_from=0)
    return self._mark

  def Try(
    self, logdir: str, datadir: str | None, changes: dict[str, Any], step: int
  ) -> Mark | None:
    """Returns the mark of the other run under this one's code; None if that cannot run."""
    marks = []
    given = overrides.Collect(changes)
    other = rerun.Rerun(logdir, None, given, datadir, saved_code=True)
    with contextlib.suppress(errors.UserError), other:
      other.Seek(max(0, step - 1), step)
      if not step:
        return _InitialMark(other)
      other.Advance(step - 1)
      other.Advance(step, lambda x: marks.append(_MarkOf(other, x)), keep_from=0)
    return marks[0] if marks else None

  def Digests(self, parts: int) -> dict[str, tuple[str | None, str]]:
    """Returns the layer and digest of each tensor of the last step, in the order made."""
    position, found = self._rerun.position, self._tensors
    model = position.model

    def Owner(path: str) -> str | None:
      return model.weights[path].owner.path if path in model.weights else None

    def See(call: recording.RecordedCall) -> None:
      for i, x in enumerate(call.outputs):
        name = f'output {i} of {call.layer.path or "task"}.{call.method}'
        repeats = (f'{name}, call {n}' for n in itertools.count(2))
        name = next(k for k in itertools.chain([name], repeats) if k not in found)
        found[name] = call.layer.path, x

    if self._taken:
      inside = dissection.Dissection(self._taken, parts)
      items = batches.Numeric(inside.batch).FlattenItems()
      found |= {f'input_batch.{key}': (None, np.asarray(x)) for key, x in items}
      grads = inside.Run(See)
      for path in (path for path in reversed(model.weights) if path in grads):
        found[f'gradient of {path}'] = Owner(path), grads[path]
    for key, x in model.Snapshot().Leaves().items():
      if self._taken or key.part == 'weights':
        (name,) = saved.ToCheckpoint(type(model.variables).Of({key: x}), 0, {}).tensors
        found[name] = Owner(key.path), x
    return {name: (layer, bits.Digest(x)) for name, (layer, x) in found.items()}

  def Tensor(self, name: str) -> np.ndarray | None:
    return bits.Array(self._tensors[name][1]) if name in self._tensors else None

  def FirstOtherRecord(self, step: int, same: set[str]) -> dict[str, Any] | None:
    """Returns its first record that differs, in the files whose digests are not `same`."""
    with self._Talking(), tally.Ignoring():
      records = self._Records(step, same)
      while True:
        chunk = list(itertools.islice(records, _RECORDS_AT_ONCE))
        theirs = self._Exchange(mine := [_Digest(x.value) for x in chunk])
        for x, a, b in itertools.zip_longest(chunk, mine, theirs):
          if a != b:
            return x and {'file': x.file, 'line': x.line, 'text': ' | '.join(x.Texts())}
        if not chunk:
          return None

  def FirstOtherExample(self) -> dict[str, Any] | None:
    """The same, of the last step's batch, for when a file's records are gone."""
    made_of = self._taken.delivery.contents if self._taken else None
    with self._Talking():
      shown = [(x, made_of.Shown(x)) for x in made_of.items] if made_of else []
      theirs = self._Exchange(mine := [_Digest(x) for _, x in shown])
    for (item, features), a, b in zip(shown, mine, theirs, strict=False):
      if a != b:
        texts = [x.strip() for x in features.values() if isinstance(x, str)]
        return {'file': item.file, 'line': item.line, 'text': ' | '.join(texts)}
    return None

  def _Records(self, step: int, same: set[str]) -> Iterator[Any]:
    run = self._rerun.SetupOf(step).run
    stage = next((x for x in run.stages if step <= x.end), run.stages[-1])
    for source in run.TrainInput(stage)._RecordInputs():
      for part in source.parts:
        digests = part.Fingerprint()
        other = {
          x[0] for x in part.Match() if any(digests.get(k) not in same for k in x)
        }
        if other:
          yield from (x for x in source._Records(part) if x.file in other)

  def _Exchange(self, value: Any) -> Any:
    self._peer.send(value)
    return self._peer.recv()

  @contextlib.contextmanager
  def _Talking(self) -> Iterator[None]:
    """If this side fails, the other does not wait for it."""
    try:
      yield
    except BaseException:
      self._peer.close()
      raise


def _MarkOf(own: rerun.Rerun, taken: rerun.Taken) -> Mark:
  batch = dict(batches.Numeric(taken.delivery.batch).FlattenItems())
  tensors = own.position.ToCheckpoint().tensors
  return Mark(
    taken.step, _Digests(batch), _Digests(tensors), history.Finite(taken.metrics)
  )


def _InitialMark(own: rerun.Rerun) -> Mark:
  return Mark(0, '', _Digests(own.position.model.variables.weights), {})


def _Digests(tensors: Any) -> str:
  return bits.Digest(*(tensors[name] for name in sorted(tensors)))


def _Digest(value: Any) -> bytes:
  leaves = tf.nest.flatten(value)
  text = repr([bits.Digest(x) if isinstance(x, np.ndarray) else x for x in leaves])
  return hashlib.sha256(text.encode(errors='replace')).digest()[:8]


_sides: list[Side] = []


def Call(method: str, *args: Any) -> Any:
  """Runs in the side's process. The first call makes the `Side`."""
  if not _sides:
    return _sides.append(Side(*args))
  return getattr(_sides[0], method)(*args)
