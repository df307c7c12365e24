"""The processes of a mesh. All use the chief's store; the others serve only to show life."""

import contextlib
import functools
import json
import math
import socket
import threading
import time
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from lingo import errors
from lingo.runtime.parallel.mesh import jax_internals, wires
from lingo.runtime.parallel.workers import cluster, membership
from lingo.runtime.step.gradients import Mean

_POLL_SECONDS = 0.5
_DEAD_SECONDS = 10
_ENTERED, _STALLED, _NONE = 'lingo/entered', 'lingo/stalled', 'none'


class MeshTeam(cluster.Peers):
  """Together they hold one copy of the model.

  A step's own exchanges cannot be timed, so each process counts the exchanges that it has
  entered. One that waits in an exchange which the next has not entered has seen a stall.
  """

  def __init__(self, job: membership.Job, devices_each: int) -> None:
    super().__init__(job.index, job.count)
    self._entered = self._gathered = self._untimed = 0
    self._is_waiting = False
    if jax_internals.HasStarted():
      raise errors.ConfigError(
        'It is too late to join the other processes of the mesh: JAX has already '
        'started. Call Session.Train first, or use `lingo train`.'
      )
    host, address = _Claim(job)
    jax_internals.Serve(address, self.count)
    self._chief = jax_internals.Store(wires.Relayed(job.chief), self.index)
    self._chief.Set(f'{_ENTERED}/{self.index}', '0')
    self._chief.Set(_STALLED, _NONE)
    self._next = (self.index + 1) % self.count
    addresses = self.Gather(address)
    self._watched = {addresses[0], addresses[self._next]} - {address}
    jax_internals.ChooseGpus(membership.OwnGpus(job, devices_each))
    jax_internals.SplitCpu(devices_each)
    jax_internals.StartAmongPeers(self._chief, self.index, self.count, host)

  def Gather(self, value: Any) -> list[Any]:
    with self.Exchange():
      self._Offer(value)
      found = [self._Await(self._Key(i, self._gathered)) for i in range(self.count)]
    if self._gathered > 1:  # All have offered this one, so all have read the last.
      self._chief.Delete(self._Key(self.index, self._gathered - 1))
    values = list(map(json.loads, found))
    for index in (i for i, x in enumerate(values) if not x):
      raise cluster.LostWorker(f'Worker {index} has failed; its log says why.')
    return [x for (x,) in values]

  def _Offer(self, *value: Any) -> None:
    """Offers one value or, for a failure, none."""
    self._gathered += 1
    self._chief.Set(self._Key(self.index, self._gathered), json.dumps(value))

  def _Key(self, index: int, number: int) -> str:
    return f'lingo/gather/{number}/{index}'

  def _Await(self, key: str) -> str:
    while (found := self._chief.Get(key, 2)) is None:
      time.sleep(0.05)
    return found

  @contextlib.contextmanager
  def Exchange(self) -> Iterator[None]:
    self._entered += 1
    self._is_waiting = True
    try:
      yield
    finally:
      self._is_waiting = False

  @contextlib.contextmanager
  def WithoutDeadline(self) -> Iterator[None]:
    self._untimed += 1
    try:
      try:
        yield
      except BaseException as e:
        # What one process refuses to compile, all do. They then go on, or end, together.
        if self._untimed == 1 and not self._IsLoss(e):
          self._Offer()
        raise
      self.Gather(None)
    finally:
      self._untimed -= 1

  @contextlib.contextmanager
  def _Watched(self, stall_seconds: float) -> Iterator[None]:
    done = threading.Event()
    for watch in (
      self._WatchForDeaths,
      functools.partial(self._WatchForStalls, stall_seconds),
    ):
      threading.Thread(
        target=watch, args=(done,), name='lingo-watchdog', daemon=True
      ).start()
    try:
      yield
      self._Part()
    except SystemExit:  # An interrupt, on which all have agreed.
      self._Part()
      raise
    finally:
      done.set()

  def _Part(self) -> None:
    """The chief goes last, since the others read from its store."""
    with self.WithoutDeadline():
      pass
    self._Offer(None)
    for index in range(self.count) if self.is_chief else ():
      self._Await(self._Key(index, self._gathered))

  def _WatchForDeaths(self, done: threading.Event) -> None:
    """Polls are counted, not the clock, so that this worker's own pauses do not count."""
    silent = 0
    while not done.wait(_POLL_SECONDS):
      is_well = all(wires.Answers(address, _POLL_SECONDS) for address in self._watched)
      silent = 0 if is_well else silent + 1
      if silent * 2 * _POLL_SECONDS >= _DEAD_SECONDS and not done.is_set():
        cluster.Abandon(self._Describe(cluster.DIED))

  def _WatchForStalls(self, stall_seconds: float, done: threading.Event) -> None:
    """It blocks for ever if the chief is gone."""
    behind = before = 0
    while not done.wait(_POLL_SECONDS):
      entered, is_timed = self._entered, self._is_waiting and not self._untimed
      self._chief.Set(f'{_ENTERED}/{self.index}', str(entered))
      theirs = self._chief.Get(f'{_ENTERED}/{self._next}', _POLL_SECONDS)
      stalled = self._chief.Get(_STALLED, _POLL_SECONDS)
      is_behind = is_timed and theirs and before == entered > int(theirs)
      behind, before = behind + 1 if is_behind else 0, entered
      if behind >= math.ceil(stall_seconds / _POLL_SECONDS):
        self._chief.Set(_STALLED, stalled := str(self._next))
      # The one that has stalled stays, which is how the launcher knows it.
      if stalled not in (None, _NONE, str(self.index)) and not done.is_set():
        time.sleep(2 * _POLL_SECONDS)  # For the others to read that too.
        cluster.Abandon(self._Describe(cluster.Stalled(stall_seconds)))

  def _IsLoss(self, error: BaseException) -> bool:
    return jax_internals.IsFailedCollective(error)

  def Votes(self) -> dict[str, Mean]:
    return {k: Mean({'': x}, tf.ones([])) for k, x in self._votes.items()}


def _Claim(job: membership.Job) -> tuple[str, str]:
  """Returns this process's host and address, once it is sure to be able to listen there."""
  try:
    family, *_, place = socket.getaddrinfo(*wires.Split(job.own))[0]
    with socket.create_server(place[:2], family=family) as server:
      number, port = server.getsockname()[:2]
  except (OSError, ValueError, OverflowError) as e:
    raise cluster.LostWorker(
      f'Worker {job.index} cannot listen at {job.own}. Is that an address of this machine, '
      f'and is its port free? {e}'
    ) from None
  return number, f'[{number}]:{port}' if ':' in number else f'{number}:{port}'
