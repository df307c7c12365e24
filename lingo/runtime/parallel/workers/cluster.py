"""The workers of a job: this process alone, or the cluster that TF_CONFIG describes.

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
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf

from lingo import errors
from lingo.core import tf_internals
from lingo.runtime.parallel import devices
from lingo.runtime.parallel.workers import watchdog
from lingo.runtime.step.gradients import Mean

LOST = 75  # The exit status of a worker that has lost a peer: EX_TEMPFAIL.
_STOP = 'workers that want to stop'
_SAVE = 'workers that want to save'
_BEAT_SECONDS = 0.5
_DIED = 'has died or lost its connection'

_log = logging.getLogger(__name__)


class LostWorker(errors.RunError):
  """Another worker has died, failed or stalled."""


class Team:
  """A job of one process, and the base of `Cluster`."""

  index, count = 0, 1
  task = '/job:localhost/replica:0/task:0'  # How the names of its devices start.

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


class Cluster(Team):
  def __init__(self, strategy: Any, index: int, count: int) -> None:
    self._strategy, self.index, self.count = strategy, index, count
    self.task = strategy.extended.worker_devices[0].partition('/device:')[0]
    self._replicas = len(strategy.extended.worker_devices)
    self._watchdog = watchdog.Watchdog(self._replicas)
    self._vote = tf.Variable(0.0, trainable=False)
    self._has_agreed = False
    self._save_vote = tf.Variable(0.0, trainable=False)
    self._will_save = False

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
        _Abandon(self._Describe(_DIED))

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

  @contextlib.contextmanager
  def Watching(self, stall_seconds: float) -> Iterator[None]:
    stalled = self._Describe(
      f'has stalled for {stall_seconds:g} s (task.train.plan.stall_seconds)'
    )
    self._has_agreed = False
    self._vote.assign(0.0)
    try:
      with self._watchdog.Watching(stall_seconds, lambda: _Abandon(stalled)):
        yield
    except Exception as e:
      if tf_internals.IsFailedCollective(e):
        _ExitAtOnce(LOST)
        raise LostWorker(self._Describe(_DIED)) from None
      status = 2 if isinstance(e, errors.UserError) else 1
      _ExitAtOnce(LOST if isinstance(e, LostWorker) else status)
      raise

  def _Describe(self, what: str) -> str:
    return (
      f'Worker {self.index} stops, since another worker {what}. Start all workers again '
      'to resume from the last checkpoint.'
    )

  def Stops(self, wants_to: bool) -> bool:
    if wants_to:
      self._vote.assign(1.0)
    return self._has_agreed

  def Saves(self, wants_to: bool) -> bool:
    self._save_vote.assign(float(wants_to and not self._will_save))
    return self._will_save

  def Votes(self) -> dict[str, Mean]:
    votes = {_STOP: self._vote, _SAVE: self._save_vote}
    return {k: Mean({'': v.read_value()}, tf.ones([])) for k, v in votes.items()}

  def CountVotes(self, metrics: dict[str, float]) -> None:
    self._has_agreed = metrics.pop(_STOP) > 0
    self._will_save = metrics.pop(_SAVE) > 0


def _Exit(status: int, message: str = '') -> NoReturn:
  try:
    print(message, end='', file=sys.stderr, flush=True)
    sys.stdout.flush()
  finally:  # A full disk or a closed pipe must not leave the job hanging.
    os._exit(status)


def _ExitAtOnce(status: int) -> None:
  """At exit, skips TensorFlow's own shutdown, which would wait for the other workers."""
  atexit.register(_Exit, status)


def _Abandon(message: str) -> NoReturn:
  _Exit(LOST, f'Error: {message}\n')


def Membership() -> tuple[int, int]:
  """Returns this process's index and the number of workers, from TF_CONFIG."""
  text = os.environ.get('TF_CONFIG', '').strip()
  try:
    given = json.loads(text or '{}')
    jobs = given.get('cluster') or {}
    if not jobs:
      return 0, 1
    tasks = [
      (job, i) for job in ('chief', 'worker') for i, _ in enumerate(jobs.get(job, []))
    ]
    index = tasks.index((given['task']['type'], int(given['task']['index'])))
    is_valid = jobs.keys() <= {'chief', 'worker', 'evaluator'} and all(
      isinstance(found, list) and all(':' in address for address in found)
      for found in jobs.values()
    )
  except (ValueError, LookupError, TypeError, AttributeError):
    is_valid = False
  if not is_valid:
    raise errors.ConfigError(
      'TF_CONFIG must list workers (and at most a chief) and name this one among them, as '
      'in {"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", '
      f'"index": 0}}}}. It is {text[:300]}'
    )
  return index, len(tasks)


_joined: list[Cluster] = []


def Join(patience_seconds: float = 600) -> Team:
  """Returns the team of this process. The first call waits for the other workers."""
  index, count = Membership()
  if count == 1:
    return Team()
  if not _joined:
    if index:
      logging.getLogger('lingo').setLevel(logging.ERROR)
    _log.info(f'Waiting for all {count} workers.')
    late = f'Not all {count} workers have joined after {patience_seconds:g} s.'
    timer = threading.Timer(patience_seconds, functools.partial(_Abandon, late))
    timer.start()
    try:
      tf_internals.NumberCollectivesFrom(
        2**30
      )  # DTensor numbers its groups from 0 too.
      strategy = tf.distribute.MultiWorkerMirroredStrategy()
    except RuntimeError:
      raise errors.ConfigError(
        'It is too late to join the cluster of TF_CONFIG: TensorFlow has already run an '
        'op. Call Session.Train first, or use `lingo train`.'
      ) from None
    except tf.errors.OpError as e:
      raise LostWorker(
        f'Worker {index} cannot join the cluster. Is its port free? '
        + tf_internals.Cause(e).partition('\n')[0]
      ) from None
    finally:
      timer.cancel()
    _joined.append(Cluster(strategy, index, count))
  return _joined[0]
