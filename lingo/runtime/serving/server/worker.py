"""The one thread that runs the model, and the work that requests hand to it."""

import asyncio
import collections
import contextlib
import dataclasses
import functools
import queue
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any

from lingo import decoding, errors
from lingo.decoding import rows
from lingo.model import inference
from lingo.runtime.serving.predictor import Predictor


class Served:
  """One set of weights. A request stays with the one that it began with.

  Attributes:
    frontend: None if the model has no text interface, or one for each of several tasks.
    batch: Of a language model.
    users: How many requests hold it.
  """

  frontend: Any
  batch: Any = None
  users = 0
  _run: Any

  def __init__(
    self, predictor: Predictor, options: Mapping[str, Any], most_rows: int
  ) -> None:
    self.predictor, self.options = predictor, options
    found, self._most_rows = predictor._model.frontend, most_rows
    self.takes_feeds = found is None
    is_open = getattr(found, 'cls', None) is inference.TaskFrontends and not options
    self.frontend, self._run = (
      (None, None) if found is None or is_open else predictor._Open(options)
    )
    if hasattr(
      self.frontend, 'NewBatch'
    ):  # What is traced and compiled now delays no one.
      self.frontend.NoteOwnPrediction()
      self.Restart()
      self.batch.Add(rows.Row([0], rows.Settings(2), 0, (), str))
      while self.batch.is_busy:
        self.batch.Step()
    else:
      predictor._Signature(None)

  @property
  def step(self) -> int:
    return self.predictor._model.step

  def Restart(self) -> None:
    self.batch = self.frontend.NewBatch(self._run, self._most_rows)


class _Job:
  def __init__(self, served: Served) -> None:
    self.served, self._loop = served, asyncio.get_running_loop()
    self._inbox: asyncio.Queue[Any] = asyncio.Queue()

  def Send(self, news: Any) -> None:
    with contextlib.suppress(RuntimeError):  # The server has stopped.
      self._loop.call_soon_threadsafe(self._inbox.put_nowait, news)

  async def Receive(self) -> Any:
    if isinstance(news := await self._inbox.get(), Exception):
      raise news
    return news


class Generation(_Job):
  def __init__(self, served: Served, started: list[rows.Row]) -> None:
    super().__init__(served)
    self.rows, self._sent = started, [0] * len(started)

  def Report(self) -> int:
    """Sends the new tokens, and returns how many they are."""
    before = sum(self._sent)
    for i, row in enumerate(self.rows):
      for token in row.tokens[self._sent[i] :]:
        self.Send((i, token))
      self._sent[i] = len(row.tokens)
    return sum(self._sent) - before

  async def Tokens(self) -> AsyncIterator[tuple[int, decoding.Token]]:
    """Yields each with the index of its row."""
    going = len(self.rows)
    while going:
      i, token = await self.Receive()
      going -= bool(token.finish_reason)
      yield i, token

  def Cancel(self) -> None:
    for row in self.rows:
      row.is_done = True


class Call(_Job):
  """Calls that wait with the same `key` are answered together."""

  def __init__(
    self,
    served: Served,
    key: Any,
    answer: Callable[[list[Any]], Any],
    inputs: list[Any],
  ) -> None:
    super().__init__(served)
    self.key, self.answer, self.inputs = (served, key), answer, inputs
    self.is_cancelled = False

  def Cancel(self) -> None:
    self.is_cancelled = True


@dataclasses.dataclass(eq=False)
class Worker:
  """`count` is told of the tokens that each step has made."""

  count: Callable[[int], None]
  _jobs: queue.SimpleQueue[Any] = dataclasses.field(default_factory=queue.SimpleQueue)
  _live: list[Generation] = dataclasses.field(default_factory=list)

  @functools.cached_property
  def thread(self) -> threading.Thread:
    return threading.Thread(target=self._Work, daemon=True)

  @property
  def num_rows(self) -> int:
    return sum(not row.is_done for job in self._live for row in job.rows)

  def Submit(self, job: Generation | Call | None) -> None:
    """None ends the thread."""
    self._jobs.put(job)

  def _Work(self) -> None:
    inference.ONLY_UPLOADS.set(True)
    while self._Turn():
      pass

  def _Turn(self) -> bool:
    jobs = [] if self._live else [self._jobs.get()]
    jobs += [self._jobs.get() for _ in range(self._jobs.qsize())]
    calls = collections.defaultdict(list)
    for job in jobs:
      if isinstance(job, Generation):
        self._live.append(job)
        for row in job.rows:
          job.served.batch.Add(row)
      elif job:
        calls[job.key].append(job)
    for group in calls.values():
      _Answer([call for call in group if not call.is_cancelled])
    for served in {job.served for job in self._live}:
      self._Step(served)
    return None not in jobs

  def _Step(self, served: Served) -> None:
    own = [job for job in self._live if job.served is served]
    try:
      served.batch.Step()
    except Exception as e:  # It must fail these requests, and not the server.
      for job in own:
        job.Send(e)
        job.Cancel()
    self.count(sum(job.Report() for job in own))
    self._live = [job for job in self._live if not all(x.is_done for x in job.rows)]
    if not any(job.served is served for job in self._live):
      served.Restart()  # That frees the cache.


def _Answer(calls: list[Call]) -> None:
  if not calls:
    return
  try:
    results = [*calls[0].answer([x for call in calls for x in call.inputs])]
    if len(results) != sum(len(call.inputs) for call in calls):
      raise errors.RunError('The frontend does not give one result for each input.')
  except Exception as e:  # Only the request that caused it may fail.
    if len(calls) == 1:
      return calls[0].Send(e)
    for call in calls:
      _Answer([call])
    return
  for call in calls:
    call.Send(results[: len(call.inputs)])
    del results[: len(call.inputs)]
