"""What a task offers once it is trained: subgraphs, and a way from text to text."""

import contextlib
import contextvars
import dataclasses
import itertools
import pathlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf

from lingo import config, errors
from lingo.config import names
from lingo.data import limits, tally
from lingo.decoding import beam_search, rows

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


def Padded(lists: Sequence[Sequence[int]], filler: int = 0) -> tuple[np.ndarray, ...]:
  """Returns them as a matrix, and their lengths."""
  lengths = np.array([*map(len, lists)])
  matrix = np.full([len(lists), lengths.max()], filler)
  for row, ids in zip(matrix, lists, strict=True):
    row[: len(ids)] = ids
  return matrix, lengths


def Pair(line: Any, optional: bool = False) -> tuple[str, str]:
  """Takes two texts, or a line with a tab between them. A lone text is the second."""
  parts = line.split('\t') if isinstance(line, str) else list(line)
  if isinstance(line, str) and not line.strip():
    return '', ''
  if (
    isinstance(line, str)
    and len(parts) > 1
    and any(x[:1] == '"' == x[-1:] for x in parts)
  ):
    errors.NoticeOnce(
      'Quotes around a text are scored too. A spreadsheet may have added them.'
    )
  if not 2 - optional <= len(parts) <= 2:
    raise errors.DataError(
      f'Give {"one text, or " * optional}two texts with one tab between them, not '
      f'{Excerpt(str(line))}.'
    )
  return parts[0] if len(parts) > 1 else '', parts[-1]


def Excerpt(line: str) -> str:
  return repr(line) if len(line) <= 40 else f'{line[:40]!r}...'


class Upload(str):
  """The name of a file that comes with its `content`."""

  content: bytes


# A server sets it, so that no request can name one of its files.
ONLY_UPLOADS = contextvars.ContextVar('only_uploads', default=False)


def ReadFile(line: str, decode: Callable[[bytes], Any]) -> Any:
  """Decodes the file that a line names. `decode` raises ValueError for bad content."""
  path = pathlib.Path(line)
  if ONLY_UPLOADS.get() and not isinstance(line, Upload):
    raise errors.DataError(
      'This model reads files. Upload each as the form field `file`.'
    )
  try:
    if isinstance(line, Upload):
      return decode(line.content)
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


class Score(NamedTuple):
  """How likely a text is.

  Attributes:
    log_prob: The natural logarithm, summed over its tokens.
    tokens: How many there are.
    is_greedy: Whether each is the likeliest in its place; None if that is not known.
  """

  log_prob: float
  tokens: int
  is_greedy: bool | None

  @classmethod
  def Of(cls, logits: np.ndarray, ids: Sequence[int]) -> 'Score':
    own = rows.LogSoftmax(logits)[np.arange(len(ids)), ids]
    is_greedy = bool((logits.argmax(-1) == ids).all())
    return cls(float(own.sum(dtype=np.float64)), len(ids), is_greedy)


class Hypothesis(NamedTuple):
  """A result of a search. Its score is its log probability over the length penalty."""

  text: str
  score: float


@dataclasses.dataclass(frozen=True)
class Runner:
  """A `RunSubgraph` that also tells which subgraphs there are.

  Attributes:
    guard: Opens a block in which the weights stay the same.
    xla: Whether compiling is worth its time.
    prefix: Of the names of one task's subgraphs.
  """

  signatures: Mapping[str, Any]
  guard: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext
  xla: bool = False
  prefix: str = ''

  def __call__(self, name: str, /, **feeds: Any) -> dict[str, np.ndarray]:
    return self[name](**feeds)

  def __getitem__(self, name: str) -> Any:
    if name not in self:
      known = errors.Listed([*self.signatures])
      raise errors.ConfigError(f'This model has no subgraph {name!r}, only {known}.')
    return self.signatures[self.prefix + name]

  def __contains__(self, name: str) -> bool:
    return self.prefix + name in list(self.signatures)


@dataclasses.dataclass(frozen=True)
class Subgraph:
  """One signature of an export.

  Attributes:
    fn: `fn(theta, **feeds)` returns a flat dict of tensors, the fetches.
    feeds: The spec of each feed, with None for a free size.
  """

  fn: Callable[..., Mapping[str, tf.Tensor]]
  feeds: Mapping[str, tf.TensorSpec]


def Inherits(task: Any, *methods: str) -> bool:
  """Whether those of these methods that a layer has are lingo's own."""
  found = (getattr(type(task), name, None) for name in methods)
  return all(names.IsBuiltIn(method.__module__) for method in found if method)


def DecodesAsBuiltIn(task: Any) -> bool:
  """Whether all that decodes in `task` is lingo's, and so has a cache of a known form."""
  return all(Inherits(x, 'InitStates', 'ExtendStep', 'Generate') for x in task.Layers())


def Embedding(task: Any, encode: Callable[..., tf.Tensor]) -> dict[str, Subgraph]:
  """The subgraph `embed`: the mean of `encode(theta, ids, paddings)` over each row.

  A subclass that computes in its own way gets none, since `encode` may not hold for it.
  """

  def Embed(theta: Any, ids: tf.Tensor, lengths: tf.Tensor) -> dict[str, tf.Tensor]:
    real = tf.sequence_mask(lengths, tf.shape(ids)[1], tf.float32)
    x = tf.cast(encode(theta, ids, 1 - real), tf.float32) * real[..., None]
    return {'embedding': tf.reduce_sum(x, 1) / tf.reduce_sum(real, 1, keepdims=True)}

  specs = (tf.TensorSpec([None] * rank, tf.int32) for rank in (2, 1))
  subgraph = Subgraph(Embed, dict(zip(('ids', 'lengths'), specs, strict=True)))
  return {'embed': subgraph} if Inherits(task, 'ComputePredictions') else {}


def ClassFetches(logits: tf.Tensor) -> dict[str, tf.Tensor]:
  """What the default subgraph of a classifier gives, for a `ClassFrontend`."""
  label = tf.argmax(logits, -1, tf.int32)
  return {'logits': logits, 'probs': tf.nn.softmax(logits), 'label': label}


class Frontend(config.Configurable):
  """Turns lines into feeds, and fetches into lines, for `lingo predict`.

  It holds no weights, and its config is stored in an export. Its fields are the options
  of `Predict`.
  """

  READS_FILES = False  # Whether a line names a file, for `ReadFile`.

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

  @property
  def tokenizer(self) -> Any:
    """None if the model has no text."""
    return getattr(self, '_tokenizer', None)

  @tokenizer.setter
  def tokenizer(self, value: Any) -> None:
    self._tokenizer = value

  def Predict(self, run: RunSubgraph, lines: Iterable[str]) -> Iterator[str]:
    """Yields a result for each line, in order."""
    return self.ByWindow(self.PredictWindow, run, lines)

  def ByWindow(
    self, answer: Callable[..., list[_Result]], run: RunSubgraph, lines: Iterable[Any]
  ) -> Iterator[_Result]:
    remaining, counted = iter(lines), tally.Tally()
    guard = run.guard if isinstance(run, Runner) else contextlib.nullcontext
    while chunk := list(
      itertools.islice(remaining, 1 if self.params.interactive else self.window)
    ):
      with guard(), tally.Collecting(counted):
        results = answer(run, chunk)
      if self.params.interactive:
        counted.Warn('The input')
        counted = tally.Tally()
      yield from results
    counted.Warn('The input')

  def PredictWindow(self, run: RunSubgraph, lines: list[str]) -> list[str]:
    raise NotImplementedError

  def ScoreWindow(self, run: RunSubgraph, lines: list[Any]) -> list[Score]:
    raise errors.ConfigError('Only language models, translators and T5 score texts.')

  def EmbedWindow(self, run: RunSubgraph, lines: list[str]) -> list[np.ndarray]:
    raise errors.ConfigError('Only models that read text give vectors for it.')

  def _Embedded(self, run: RunSubgraph, encoded: list[list[int]]) -> list[np.ndarray]:
    def Batch(given: list[list[int]]) -> np.ndarray:
      ids, lengths = Padded(given)
      return run('embed', ids=ids, lengths=lengths)['embedding']

    return InBatches(Batch, encoded, len, self._MostRows)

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
