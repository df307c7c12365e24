"""What a run measured: `metrics.jsonl`, and the same as TensorBoard events."""

import contextlib
import json
import math
import pathlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from lingo import config, errors, fs
from lingo.config import provenance, text
from lingo.core import tf_internals

FILE = 'metrics.jsonl'

Record = dict[str, Any]


def ReadRecords(path: pathlib.Path) -> list[Record]:
  """Reads `metrics.jsonl`, less any line that a crash has torn."""
  records = []
  for line in path.read_bytes().splitlines() if path.exists() else ():
    with contextlib.suppress(ValueError):
      records.append(json.loads(line))
  return list(filter(_IsRecord, records))


def _IsRecord(r: Any) -> bool:
  match r:
    case {'step': int(), 'dataset': str(), **values}:
      return all(isinstance(x, int | float | None) for x in values.values())
  return False


def Latest(path: pathlib.Path, after: int) -> dict[str, Record]:
  """Returns the newest metrics of each data set that has any from after a step."""
  return {
    record['dataset']: {
      name: math.nan if value is None else value
      for name, value in record.items()
      if name not in ('step', 'dataset', 'seconds', 'epoch')
    }
    for record in ReadRecords(path)
    if record['step'] > after
  }


def Finite(values: Mapping[str, Any]) -> Record:
  """Returns `values` as strict JSON has them: null for NaN and infinity."""
  return {
    k: None if isinstance(v, float) and not math.isfinite(v) else v
    for k, v in values.items()
  }


class Ranking(NamedTuple):
  """The metric that makes one checkpoint better than another."""

  dataset: str
  metric: str
  is_highest: bool

  @classmethod
  def Of(
    cls, metric: str, is_highest: bool, scored: Sequence[str], known: Collection[str]
  ) -> 'Ranking':
    """`metric` may start with one of the `known` data sets and a slash."""
    dataset, slash, name = metric.partition('/')
    if slash and dataset.lower() in known:
      return cls(dataset.lower(), name, is_highest)
    return cls(''.join(scored[:1]).lower(), metric, is_highest)

  def Scores(self, records: Sequence[Record]) -> dict[int, float]:
    """Returns it by step, signed so that lower is better."""
    return {
      r['step']: -r[self.metric] if self.is_highest else r[self.metric]
      for r in records
      if r['dataset'] == RecordName(self.dataset) and r.get(self.metric) is not None
    }


def RecordName(dataset: str) -> str:
  """Keeps the scores of the whole training set apart from those of single batches."""
  return 'train (all)' if dataset == 'train' else dataset


def Hyperparameters(experiment: config.Params) -> dict[str, Any]:
  """Returns the settings that are not at their defaults, as numbers or text."""
  return {
    path: value if isinstance(value, bool | int | float | str) else text.Format(value)
    for path, value in provenance.Changed(experiment).items()
  }


class History:
  """Appends to a run's records. A worker that is not the chief keeps them in memory."""

  def __init__(self, folder: pathlib.Path, writes: bool = True) -> None:
    self.folder, self._file, self._writes = folder, folder / FILE, writes
    self._writers: dict[str, Any] = {}
    self.records = ReadRecords(self._file)

  def Rewind(self, step: int) -> None:
    """Forgets the steps after `step`, which a resumed run is about to repeat."""
    self.records = [r for r in self.records if r['step'] <= step]
    if not self._writes:
      return
    lines = ''.join(json.dumps(r) + '\n' for r in self.records)
    fs.WriteText(self._file, lines)
    for events in self.folder.glob('*/events.out.tfevents.*'):
      _RewindEvents(events, step)

  def Add(self, step: int, dataset: str, values: Mapping[str, float]) -> None:
    record = {'step': step, 'dataset': dataset} | Finite(values)
    self.records.append(record)
    if self._writes:
      with self._file.open('a') as file:
        file.write(json.dumps(record) + '\n')

  def SetHyperparameters(self, experiment: config.Params) -> None:
    """Lists the run in TensorBoard's HParams view, under its whole path."""
    from tensorboard.plugins.hparams import summary_v2

    for old in self.folder.glob('events.out.tfevents.*.hparams'):
      old.unlink()
    writer = tf.summary.create_file_writer(str(self.folder), filename_suffix='.hparams')
    with contextlib.closing(writer), writer.as_default():
      summary_v2.hparams(Hyperparameters(experiment), trial_id=str(self.folder))

  def AddScalars(self, folder: str, step: int, values: Mapping[str, float]) -> None:
    with self.Events(folder) if self._writes else contextlib.nullcontext():
      for name, value in values.items():
        tf.summary.scalar(name, value, step)

  @contextlib.contextmanager
  def Events(self, folder: str) -> Iterator[None]:
    """Makes the event file of `folder` the default for `tf.summary`."""
    path = self.folder / folder
    try:
      with tf_internals.AsOsErrors():
        if folder not in self._writers:
          self._writers[folder] = tf.summary.create_file_writer(
            str(path), max_queue=1000
          )
        with self._writers[folder].as_default():  # It flushes at the end of the block.
          yield
    except OSError as e:
      raise errors.CannotWrite(path, e) from None

  def Sync(self) -> None:
    if self._file.exists():
      fs.Flush(self._file)

  def close(self) -> None:
    while self._writers:
      with contextlib.suppress(tf.errors.OpError):  # `Events` has reported it.
        self._writers.popitem()[1].close()


def _RewindEvents(path: pathlib.Path, step: int) -> None:
  kept, whole = [], True
  try:
    for record in tf.compat.v1.io.tf_record_iterator(str(path)):
      if tf.compat.v1.Event.FromString(record).step <= step:
        kept.append(record)
      else:
        whole = False
  except tf.errors.DataLossError:
    whole = False
  if not whole:
    with fs.Publishing(path) as draft, tf.io.TFRecordWriter(str(draft)) as writer:
      for record in kept:
        writer.write(record)
