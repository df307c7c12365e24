"""What a run measured: `metrics.jsonl`, and the same as TensorBoard events."""

import contextlib
import json
import math
import pathlib
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf

from lingo import config, errors
from lingo.config import provenance, text
from lingo.runtime import files, run_directory

Record = dict[str, Any]


def ReadRecords(path: pathlib.Path) -> list[Record]:
  """Reads `metrics.jsonl`, less any line that a crash has torn."""
  records = []
  for line in path.read_bytes().splitlines() if path.exists() else ():
    with contextlib.suppress(ValueError):
      records.append(json.loads(line))
  return [r for r in records if isinstance(r, dict) and isinstance(r.get('step'), int)]


def Latest(path: pathlib.Path, after: int) -> dict[str, Record]:
  """Returns the newest metrics of each data set that has any from after a step."""
  return {
    record['dataset']: {
      name: math.nan if value is None else value
      for name, value in record.items()
      if name not in ('step', 'dataset', 'seconds')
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


def Scores(records: list[Record], evaluation: config.Params) -> dict[int, float]:
  """Returns `eval.best_metric` by step, signed so that lower is better."""
  dataset = ''.join(evaluation.datasets[:1]).lower()
  sign = -1 if evaluation.best_is_highest else 1
  return {
    r['step']: sign * r[evaluation.best_metric]
    for r in records
    if r.get('dataset') == dataset and r.get(evaluation.best_metric) is not None
  }


class History:
  """Appends to a run's records."""

  def __init__(self, run: run_directory.RunDirectory) -> None:
    self._run = run
    self._writers: dict[str, Any] = {}
    self.records = ReadRecords(run.metrics)

  def Rewind(self, step: int) -> None:
    """Forgets the steps after `step`, which a resumed run is about to repeat."""
    self.records = [r for r in self.records if r['step'] <= step]
    lines = ''.join(json.dumps(r) + '\n' for r in self.records)
    files.WriteAtomically(self._run.metrics, lines)
    for events in self._run.path.glob('*/events.out.tfevents.*'):
      _RewindEvents(events, step)

  def Add(self, step: int, dataset: str, values: Mapping[str, float]) -> None:
    record = {'step': step, 'dataset': dataset} | Finite(values)
    self.records.append(record)
    with self._run.metrics.open('a') as file:
      file.write(json.dumps(record) + '\n')

  def SetHyperparameters(self, experiment: config.Params) -> None:
    """Lists the run in TensorBoard's HParams view, with what is not at its default."""
    from tensorboard.plugins.hparams import summary_v2

    for old in self._run.path.glob('events.out.tfevents.*.hparams'):
      old.unlink()
    values = {
      path: value if isinstance(value, bool | int | float | str) else text.Format(value)
      for path, value in provenance.Changed(experiment).items()
    }
    writer = tf.summary.create_file_writer(
      str(self._run.path), filename_suffix='.hparams'
    )
    with contextlib.closing(writer), writer.as_default():
      summary_v2.hparams(values, trial_id=self._run.path.name)

  def AddScalars(self, folder: str, step: int, values: Mapping[str, float]) -> None:
    with self.Events(folder):
      for name, value in values.items():
        tf.summary.scalar(name, value, step)

  @contextlib.contextmanager
  def Events(self, folder: str) -> Iterator[None]:
    """Makes the event file of `folder` the default for `tf.summary`."""
    path = self._run.path / folder
    try:
      if folder not in self._writers:
        self._writers[folder] = tf.summary.create_file_writer(str(path), max_queue=1000)
      with self._writers[folder].as_default():  # It flushes at the end of the block.
        yield
    except tf.errors.ResourceExhaustedError:
      raise errors.CannotWrite(path, OSError(28, 'there is no space left')) from None

  def Sync(self) -> None:
    if self._run.metrics.exists():
      files.Flush(self._run.metrics)

  def close(self) -> None:
    while self._writers:
      with contextlib.suppress(tf.errors.OpError):  # `Events` has reported it.
        self._writers.popitem()[1].close()


class Unwritten(History):
  """The same records in memory only, for a worker that is not the chief."""

  def Rewind(self, step: int) -> None:
    self.records = [r for r in self.records if r['step'] <= step]

  def Add(self, step: int, dataset: str, values: Mapping[str, float]) -> None:
    self.records.append({'step': step, 'dataset': dataset} | Finite(values))

  def SetHyperparameters(self, experiment: config.Params) -> None:
    pass

  def AddScalars(self, folder: str, step: int, values: Mapping[str, float]) -> None:
    pass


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
    partial = path.with_name('.partial-events')
    with tf.io.TFRecordWriter(str(partial)) as writer:
      for record in kept:
        writer.write(record)
    partial.replace(path)
