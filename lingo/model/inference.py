"""What a task offers once it is trained: subgraphs, and a way from text to text."""

import dataclasses
import itertools
import pathlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from lingo import config, errors
from lingo.data import limits, tally
from lingo.decoding import beam_search

# Runs a subgraph: `run(name, **feeds)` returns its fetches as arrays.
RunSubgraph = Callable[..., dict[str, np.ndarray]]
# The most that a frontend's options may be, where it has them.
LIMITS = {
  'batch_size': 1 << 16,
  'beam_size': beam_search.MAX_BEAM_SIZE,
  'max_length': 1 << 16,
}

_FREE_PADDING = 32
_Item = TypeVar('_Item')
_Result = TypeVar('_Result')


def InBatches(
  fn: Callable[[list[_Item]], Iterable[_Result]],
  items: Sequence[_Item],
  length: Callable[[_Item], int],
  most_rows: Callable[[int], int],
) -> list[_Result]:
  """Runs `fn` on batches of similar length, so that a long item pads no short one.

  Args:
    fn: Gives a result for each item of a batch.
    items: In the order of the results.
    length: Gives an item's length.
    most_rows: How many items a batch of some length may hold.
  """
  lengths = [length(item) for item in items]
  batches: list[list[int]] = []
  for i in sorted(range(len(items)), key=lengths.__getitem__):
    if (
      not batches
      or len(batches[-1]) >= most_rows(lengths[i])
      or lengths[i] > 2 * lengths[batches[-1][0]] + _FREE_PADDING
    ):
      batches.append([])
    batches[-1].append(i)
  results: dict[int, _Result] = {}
  for batch in batches:
    results.update(zip(batch, fn([items[i] for i in batch]), strict=True))
  return [results[i] for i in range(len(items))]


def Excerpt(line: str) -> str:
  return repr(line) if len(line) <= 40 else f'{line[:40]!r}...'


def ReadFile(line: str, decode: Callable[[bytes], Any]) -> Any:
  """Decodes the file that a line names. `decode` raises ValueError for bad content."""
  path = pathlib.Path(line)
  try:
    if not path.exists():  # A pasted path often has quotes or a space around it.
      path = pathlib.Path(line.strip().strip('\'"')).expanduser()
    return decode(path.read_bytes())
  except OSError as e:
    raise errors.DataError(
      f'{path}: cannot be read ({e.strerror}). Give the path of one file a line.'
    ) from None
  except ValueError as e:
    raise errors.DataError(f'{path}: {e}') from None


class Shown(str):
  """A decoded output as text for people, with its named `parts` for JSON Lines."""

  parts: dict[str, str]

  @classmethod
  def Of(cls, text: str, **parts: str) -> str:
    shown = cls(text)
    shown.parts = parts
    return shown


@dataclasses.dataclass(frozen=True)
class Subgraph:
  """One signature of an export.

  Attributes:
    fn: `fn(theta, **feeds)` returns a flat dict of tensors, the fetches.
    feeds: The spec of each feed, with None for a free size.
  """

  fn: Callable[..., Mapping[str, tf.Tensor]]
  feeds: Mapping[str, tf.TensorSpec]


class Frontend(config.Configurable):
  """Turns lines into feeds, and fetches into lines, for `lingo predict`.

  It holds no weights, and its config is stored in an export. Its fields are the options
  of `Predict`.
  """

  _prefix = ''  # Of the names of its task's subgraphs.

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('batch_size', 32, 'How many lines run at once.')
    p.Define(
      'interactive', False, 'Whether each line is answered before the next is read.'
    )
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    self._RequireAtLeast('batch_size', 1)
    limits.CheckFields(params, LIMITS)

  @property
  def window(self) -> int:
    """How many lines are read before any is answered."""
    return self.params.batch_size

  def Predict(self, run: RunSubgraph, lines: Iterable[str]) -> Iterator[str]:
    """Yields a result for each line, in order."""
    remaining, counted = iter(lines), tally.Tally()

    def Run(name: str, /, **feeds: Any) -> dict[str, np.ndarray]:
      return run(self._prefix + name, **feeds)

    while chunk := list(
      itertools.islice(remaining, 1 if self.params.interactive else self.window)
    ):
      with tally.Collecting(counted):
        results = self.PredictWindow(Run, chunk)
      if self.params.interactive:
        counted.Warn('The input')
        counted = tally.Tally()
      yield from results
    counted.Warn('The input')

  def PredictWindow(self, run: RunSubgraph, lines: list[str]) -> list[str]:
    raise NotImplementedError

  def _MostRows(self, length: int) -> int:
    return self.params.batch_size

  def _RequireAtLeast(self, field: str, least: Any) -> None:
    if not self.params.Get(field) >= least:
      raise errors.ConfigError(
        f'{field} must be at least {least}; got {self.params.Get(field)}.'
      )


class TaskFrontends(config.Configurable):
  """The frontends of a model of several tasks. The option `task` chooses one."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('frontends', {}, "By task, its frontend's Params, or None.")
    p.Define('only', '', 'If set, the one task, whose subgraphs have their own names.')
    return p


class ClassFrontend(Frontend):
  """Answers each line with its class. A blank line gives a blank line."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('class_names', [], 'The name of each label.')
    p.Define('top_k', 0, 'If set, list so many classes, each with its probability.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    self._RequireAtLeast('top_k', 0)

  def PredictWindow(self, run: RunSubgraph, lines: list[str]) -> list[str]:
    def Batch(given: list[str]) -> np.ndarray:
      return run('default', **self._Feeds(given))['probs']

    filled = [line for line in lines if line.strip()]
    probs = iter(InBatches(Batch, filled, self._Length, self._MostRows))
    return [self._Describe(next(probs)) if line.strip() else '' for line in lines]

  def _Length(self, line: str) -> int:
    """The length that a line's feeds would be padded to, if lines differ in that."""
    return 0

  def _Feeds(self, lines: list[str]) -> dict[str, np.ndarray]:
    """Returns the feeds of the default subgraph, which fetches `probs`."""
    raise NotImplementedError

  def _Describe(self, probs: np.ndarray) -> str:
    p = self.params
    ranked = np.argsort(-probs, kind='stable')
    if not p.top_k:
      return p.class_names[ranked[0]]
    return '\t'.join(f'{p.class_names[i]}\t{probs[i]:.4f}' for i in ranked[: p.top_k])
