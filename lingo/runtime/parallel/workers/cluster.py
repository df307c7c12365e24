"""The workers of a job: this process alone, or it and its peers.

Every exchange has a deadline, so a dead or stalled worker ends the job. Work that may
take one worker longer than that runs under `WithoutDeadline`.
"""

import atexit
import contextlib
import functools
import json
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf

from lingo import errors
from lingo.core import tf_internals
from lingo.runtime.parallel import devices
from lingo.runtime.parallel.workers import membership, watchdog
from lingo.runtime.step.gradients import Mean

LOST = 75  # The exit status of a worker that has lost a peer: EX_TEMPFAIL.
_STOP = 'workers that want to stop'
_SAVE = 'workers that want to save'
_BEAT_SECONDS = 0.5
DIED = 'has died or lost its connection'

_log = logging.getLogger(__name__)


class LostWorker(errors.RunError):
  """Another worker has died, failed or stalled."""


class Team:
  """A job of one process, and the base of `Peers`.

  Attributes:
    copies: How many copies of the model the workers hold. Each computes alone.
    copy: The one of which this worker holds all, or a part.
  """

  index, count = 0, 1
  copy, copies = 0, 1

  @property
  def is_chief(self) -> bool:
    return self.index == 0

  def Strategy(self, replicas: int) -> Any:
    """Returns the strategy over this many devices of each worker."""
    # Collectives, the default, allow a process only one size of group.
    reduction = None if devices.HasGpus() else tf.distribute.ReductionToOneDevice()
    return tf.distribute.MirroredStrategy(devices.Names(replicas), reduction)

  def Reduce(self, strategy: Any, per_replica: Any) -> tf.Tensor:
    return strategy.reduce('SUM', per_replica, axis=None)

  def AllReduce(self, x: tf.Tensor, replica: int) -> tf.Tensor:
    """Inside this replica's part of a step, returns the sum over all replicas."""
    return tf.distribute.get_replica_context().all_reduce('SUM', x)

  def Sum(self, x: tf.Tensor) -> tf.Tensor:
    return x

  def Gather(self, value: Any) -> list[Any]:
    """Returns the JSON data that each worker gives."""
    return [value]

  def Exchange(self) -> contextlib.AbstractContextManager[None]:
    """A block that waits for all workers, in a way that only its start tells."""
    return contextlib.nullcontext()

  def WithoutDeadline(self) -> contextlib.AbstractContextManager[None]:
    """A block, with no exchange in it, that ends when all have finished theirs."""
    return contextlib.nullcontext()

  def Watching(self, stall_seconds: float) -> contextlib.AbstractContextManager[None]:
    """A block in which the workers work together."""
    return contextlib.nullcontext()

  def Stops(self, wants_to: bool) -> bool:
    """Whether to stop now. A cluster votes during a step, so that all stop after it."""
    return wants_to

  def Saves(self, wants_to: bool) -> bool:
    """The same for a checkpoint that all must take part in."""
    return wants_to

  def Votes(self) -> dict[str, Mean]:
    """Metrics for a step to reduce with its own, and then to give to `CountVotes`."""
    return {}

  def CountVotes(self, metrics: dict[str, float]) -> None:
    """Takes the votes out of a step's metrics."""


class Peers(Team):
  """Several processes: how they vote, and how they end when one is lost."""

  def __init__(self, index: int, count: int) -> None:
    self.index, self.count = index, count
    self._votes = {_STOP: 0.0, _SAVE: 0.0}
    self._has_agreed = self._will_save = False

  @contextlib.contextmanager
  def Watching(self, stall_seconds: float) -> Iterator[None]:
    self._has_agreed = False
    self._Vote(_STOP, False)
    try:
      with self._Watched(stall_seconds):
        yield
    except Exception as e:
      if self._IsLoss(e):
        _ExitAtOnce(LOST)
        raise LostWorker(self._Describe(DIED)) from None
      status = 2 if isinstance(e, errors.UserError) else 1
      _ExitAtOnce(LOST if isinstance(e, LostWorker) else status)
      raise

  def _Watched(self, stall_seconds: float) -> contextlib.AbstractContextManager[None]:
    """A block in which a stall ends this process."""
    raise NotImplementedError

  def _IsLoss(self, error: BaseException) -> bool:
    """Whether `error` comes from an exchange with a worker that is gone."""
    raise NotImplementedError

  def _Describe(self, what: str) -> str:
    return (
      f'Worker {self.index} stops, since another worker {what}. Start all workers again '
      'to resume from the last checkpoint.'
    )

  def _Vote(self, name: str, is_for: bool) -> None:
    self._votes[name] = float(is_for)

  def Stops(self, wants_to: bool) -> bool:
    if wants_to:
      self._Vote(_STOP, True)
    return self._has_agreed

  def Saves(self, wants_to: bool) -> bool:
    self._Vote(_SAVE, wants_to and not self._will_save)
    return self._will_save

  def CountVotes(self, metrics: dict[str, float]) -> None:
    self._has_agreed = metrics.pop(_STOP) > 0
    self._will_save = metrics.pop(_SAVE) > 0


class Cluster(Peers):
  """Workers on `tf.distribute`, each with a copy of the model."""

  def __init__(self, job: membership.Job) -> None:
    super().__init__(job.index, job.count)
    self.copy, self.copies = job.index, job.count
    self._strategy = _Strategy(job)
    self._replicas = len(self._strategy.extended.worker_devices)
    self._watchdog = watchdog.Watchdog(self._replicas)
    self._ballots = {k: tf.Variable(0.0, trainable=False) for k in self._votes}

  def Strategy(self, replicas: int) -> Any:
    if (found := self._replicas) != replicas:
      raise errors.ConfigError(
        f'Worker {self.index} has {found} devices, each of which is a replica. Give '
        f'--replicas={found}, or set CUDA_VISIBLE_DEVICES.'
      )
    return self._strategy

  def Reduce(self, strategy: Any, per_replica: Any) -> tf.Tensor:
    home, local = (
      strategy.extended.worker_devices[0],
      strategy.experimental_local_results,
    )
    return self._watchdog.Timed(
      lambda: local(strategy.extended.reduce_to('SUM', per_replica, home))[0],
      local(per_replica),
    )

  def AllReduce(self, x: tf.Tensor, replica: int) -> tf.Tensor:
    def Exchange(x: tf.Tensor) -> tf.Tensor:
      return self._watchdog.Timed(
        lambda: Team.AllReduce(self, x, replica), x, replica % self._replicas
      )

    # The gradient of a sum is the sum of the gradients, which needs a deadline too.
    return tf.custom_gradient(lambda x: (Exchange(x), Exchange))(x)

  def Sum(self, x: tf.Tensor) -> tf.Tensor:
    terms = self._strategy.experimental_distribute_values_from_function(
      lambda replica: (
        tf.zeros_like(x) if replica.replica_id_in_sync_group % self._replicas else x
      )
    )
    return self.Reduce(self._strategy, terms)

  def Gather(self, value: Any) -> list[Any]:
    text = np.frombuffer(json.dumps(value).encode(), np.uint8)
    sizes = self._Stack(np.array(len(text)))
    rows = self._Stack(np.pad(text, (0, sizes.max() - len(text)), constant_values=32))
    return [json.loads(row.astype(np.uint8).tobytes()) for row in rows]

  def _Stack(self, mine: np.ndarray) -> np.ndarray:
    rows = np.zeros((self.count, *mine.shape), np.int64)
    rows[self.index] = mine
    return self.Sum(tf.constant(rows)).numpy()

  @contextlib.contextmanager
  def WithoutDeadline(self) -> Iterator[None]:
    done, has_failed = threading.Event(), threading.Event()
    failed: list[int] = []

    def Beat() -> None:
      try:
        while True:
          is_busy = not done.wait(_BEAT_SECONDS)
          states = self._Stack(np.array([is_busy, has_failed.is_set()]))
          failed.extend(np.flatnonzero(states[:, 1]))
          if failed or not states[:, 0].any():
            return
      except tf.errors.OpError:  # The main thread may be busy for hours.
        Abandon(self._Describe(DIED))

    beats = threading.Thread(target=Beat, name='lingo-heartbeat', daemon=True)
    beats.start()
    try:
      yield
    except BaseException:
      has_failed.set()
      raise
    finally:
      done.set()
      beats.join()
    if failed:
      raise LostWorker(f'Worker {failed[0]} has failed; its log says why.')

  def _Watched(self, stall_seconds: float) -> contextlib.AbstractContextManager[None]:
    message = self._Describe(Stalled(stall_seconds))
    return self._watchdog.Watching(stall_seconds, lambda: Abandon(message))

  def _IsLoss(self, error: BaseException) -> bool:
    return tf_internals.IsFailedCollective(error)

  def _Vote(self, name: str, is_for: bool) -> None:
    self._ballots[name].assign(float(is_for))

  def Votes(self) -> dict[str, Mean]:
    return {
      k: Mean({'': v.read_value()}, tf.ones([])) for k, v in self._ballots.items()
    }


def _Strategy(job: membership.Job) -> Any:
  resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
    tf.train.ClusterSpec({'worker': membership.Addresses()}),
    task_type='worker',
    task_id=job.index,
    num_accelerators={'GPU': len(tf.config.get_visible_devices('GPU'))},
  )
  try:
    return tf.distribute.MultiWorkerMirroredStrategy(resolver)
  except RuntimeError:
    raise errors.ConfigError(
      'It is too late to join the cluster of TF_CONFIG: TensorFlow has already run an '
      'op. Call Session.Train first, or use `lingo train`.'
    ) from None
  except tf.errors.OpError as e:
    raise LostWorker(
      f'Worker {job.index} cannot join the cluster. Is its port free? '
      + tf_internals.Cause(e).partition('\n')[0]
    ) from None


def Stalled(seconds: float) -> str:
  return f'has stalled for {seconds:g} s (task.train.plan.stall_seconds)'


def _Exit(status: int, message: str = '') -> NoReturn:
  try:
    print(message, end='', file=sys.stderr, flush=True)
    sys.stdout.flush()
  finally:  # A full disk or a closed pipe must not leave the job hanging.
    os._exit(status)


def _ExitAtOnce(status: int) -> None:
  """At exit, skips TensorFlow's own shutdown, which would wait for the other workers."""
  atexit.register(_Exit, status)


def Abandon(message: str) -> NoReturn:
  _Exit(LOST, f'Error: {message}\n')


_joined: list[Peers] = []


def Join(
  job: membership.Job, make: Callable[[membership.Job], Peers], patience_seconds: float
) -> Team:
  """Returns the team of this process. The first call waits for the other workers."""
  if job.count == 1:
    return Team()
  if not _joined:
    if job.index:
      logging.getLogger('lingo').setLevel(logging.ERROR)
    _log.info(f'Waiting for all {job.count} workers.')
    late = f'Not all {job.count} workers have joined after {patience_seconds:g} s.'
    timer = threading.Timer(patience_seconds, functools.partial(Abandon, late))
    timer.start()
    try:
      _joined.append(make(job))
    finally:
      timer.cancel()
  return _joined[0]
