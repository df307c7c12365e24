"""Utterances: log-mel frames with their transcripts."""

import hashlib
import json
import os
import pathlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import config, core, data, errors, fs, text
from lingo.data import files, limits, records, tally
from lingo.tasks.asr import audio, corpus, log_mel

_STATISTICS, _STATISTICS_VERSION = 'feature_statistics.json', 1
_LEAST_DEVIATION = 1e-2
_MOST_LABELS = 1 << 16


class SpeechInput(data.RecordInput):
  """Reads a table of `path` and `transcript`, or the output of `create_asr_features`.

  A path starts at the table's folder or its `clips`, or names a member of a tarball there.
  A batch has `frames` `[B, T, bins]`, `labels`, their paddings, `uttid` and `transcript`.
  """

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params().Delete('pack').Set(tokenizer=text.CharTokenizer.Params())
    p.Define('frontend', log_mel.MelAsrFrontend.Params(), 'Turns samples into frames.')
    p.Define('max_labels', 600, 'The most tokens in a transcript.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    limits.CheckFields(params, {'max_labels': _MOST_LABELS})
    self.CreateChild('frontend', params.frontend)
    self._statistics_file = (assets := config.AssetsDir()) and assets / _STATISTICS

  def _Features(self) -> dict[str, data.Feature]:
    p = self.params
    return {
      'frames': data.Feature(np.float32, (None, p.frontend.num_bins)),
      'labels': data.Feature(np.int32, (None,), is_tokens=True, pad_to=p.max_labels),
      'uttid': data.Feature(bytes),
      'transcript': data.Feature(bytes),
    }

  def _Columns(self) -> tuple[str, ...]:
    return ('path', 'transcript')

  def _Records(self, part: files.FileSet) -> Iterator[data.Record]:
    """Yields records whose value is `(uttid, transcript, frames or samples)`."""
    if part.file_type == 'tfrecord':
      for record in records.ReadRecords(part):
        try:
          yield record._replace(value=self._Parse(record))
        except errors.DataError as e:
          tally.Fault(e)
      return
    skips = corpus.Skips(part.options.legacy_reading)
    for row, member in self._Audio(part, skips):
      path, transcript = row.Texts()
      if not transcript.strip():
        skips.Add(path, 'it has no transcript')
      elif (
        samples := skips.Decode(member, self.params.frontend.sample_rate)
      ) is not None:
        yield row._replace(value=(corpus.UtteranceId(path), transcript, samples))

  def _Rows(
    self, part: files.FileSet
  ) -> Iterator[tuple[data.Record, str, pathlib.Path]]:
    """Yields each row, its table's folder, and where its audio would be on disk."""
    for row in records.ReadRecords(part):
      if len(row.Texts()) != 2:
        tally.Fault(f'{row.file}:{row.line}: expected a path and a transcript.')
        continue
      folder = os.path.dirname(part.Path(row.file))
      name = row.Texts()[0].replace('\\', '/')
      places = [pathlib.Path(folder, name)]
      if not part.options.legacy_reading:  # Common Voice has its audio in `clips`.
        places += [pathlib.Path(folder, sub, name.strip()) for sub in ('', 'clips')]
      yield row, folder, next(filter(os.path.isfile, places), places[0])

  def _Audio(
    self, part: files.FileSet, skips: corpus.Skips
  ) -> Iterator[tuple[data.Record, corpus.Member]]:
    packed: dict[str, dict[tuple[str, int], data.Record]] = {}
    for row, folder, path in self._Rows(part):
      if os.path.isfile(path) or _IsClosed(path):
        yield row, (str(path), path.read_bytes)
      else:
        packed.setdefault(folder, {})[row.file, row.line] = row
    for folder, missing in packed.items():
      index = corpus.Index((row.Texts()[0], key) for key, row in missing.items())
      for tarball in corpus.Tarballs(folder):
        for name, read in corpus.Members(tarball):
          for key in index.Find(name) if audio.IsAudio(name) else ():
            if key in missing:
              yield missing.pop(key), (name, read)
      for row in missing.values():
        skips.Add(
          f'{row.file}:{row.line}', f'there is no such audio file ({row.Texts()[0]})'
        )

  def _Parse(self, record: data.Record) -> tuple[str, str, np.ndarray]:
    bins = self.params.frontend.num_bins
    try:
      fields = tf.train.Example.FromString(record.value).features.feature
      uttid, transcript = (
        fields[k].bytes_list.value[0].decode() for k in ('uttid', 'transcript')
      )
      made_with = [
        *fields['sample_rate'].int64_list.value,
        *fields['num_bins'].int64_list.value,
      ]
      frames = np.array(fields['frames'].float_list.value, np.float32).reshape(-1, bins)
    except Exception:  # Protobuf's DecodeError, a missing field, or a size that is off.
      made_with = [0]
    if made_with not in (
      [],
      [self.params.frontend.sample_rate, bins],
    ):
      raise errors.DataError(
        f'{record.file}:{record.line}: expected uttid, transcript and frames of {bins} bins '
        f'at {self.params.frontend.sample_rate} Hz, as create_asr_features writes them.'
      )
    if not np.isfinite(frames).all():
      raise errors.DataError(f'{record.file}:{record.line}: a frame is not finite.')
    return uttid, transcript, frames

  def _Texts(self, record: data.Record) -> list[str]:
    return [' '.join(record.value[1].split())]

  def _Examples(self, record: data.Record) -> Iterator[dict[str, Any]]:
    uttid, _, signal = record.value
    (transcript,) = self._Texts(record)
    yield {
      'frames': signal if signal.ndim == 2 else self.frontend.Extract(signal),
      'labels': self.tokenizer.Encode(transcript),
      'uttid': uttid.encode(),
      'transcript': transcript.encode(),
    }

  def _AudioFiles(self) -> dict[str, os.stat_result]:
    """The files that the tables refer to, by their paths from `datadir`."""
    tables = (part for part in self.parts if part.file_type != 'tfrecord')
    with tally.Collecting():
      rows = [(top, path) for part in tables for _, top, path in self._Rows(part)]
    paths = {str(path) for _, path in rows if os.path.isfile(path)}
    for folder in {folder for folder, path in rows if str(path) not in paths}:
      paths.update(corpus.Tarballs(folder))
    return {
      os.path.relpath(p, self.params.datadir or '.'): os.stat(p) for p in sorted(paths)
    }

  def _CacheKey(self) -> str:
    stats = [(name, s.st_size, s.st_mtime_ns) for name, s in self._AudioFiles().items()]
    return hashlib.sha256(json.dumps(stats).encode()).hexdigest()

  def Fingerprint(self) -> dict[str, str]:
    """Audio counts by its sizes alone, since reading it all would slow every start."""
    sizes = json.dumps([stat.st_size for stat in self._AudioFiles().values()])
    return super().Fingerprint() | {'audio': hashlib.sha256(sizes.encode()).hexdigest()}

  def Fit(self) -> None:
    super().Fit()
    if not self._statistics_file or self._statistics_file.exists():
      return
    moments = np.zeros([3, self.params.frontend.num_bins])
    for part in self.parts:
      utterances = self._Open(part, is_eval=False)
      for i in range(len(utterances)):
        frames = utterances.Get(i, 0)['frames'].astype(np.float64)
        moments += [(frames**power).sum(0) for power in range(3)]
    mean, square = moments[1:] / moments[0]
    deviation = np.sqrt(np.maximum(square - mean**2, _LEAST_DEVIATION**2))
    content = {
      'version': _STATISTICS_VERSION,
      'mean': mean.tolist(),
      'deviation': deviation.tolist(),
    }
    with fs.Publishing(self._statistics_file) as draft:
      draft.write_text(json.dumps(content))

  def Statistics(self) -> tuple[Any, Any]:
    """Each bin's mean and deviation over the training set; 0 and 1 before `Fit`."""
    path, bins = self._statistics_file, self.params.frontend.num_bins
    if not (path and (os.path.exists(path) or _IsClosed(path))):
      return 0.0, 1.0
    try:
      content = json.loads(path.read_bytes())
      values = np.array([content['mean'], content['deviation']], np.float64)
      is_sound = content['version'] == _STATISTICS_VERSION and values.ndim == 2
    except OSError as e:
      raise errors.DataError(f'Cannot read {path}: {e.strerror}.') from None
    except (ValueError, TypeError, KeyError, RecursionError):
      is_sound = False
    if not (is_sound and np.isfinite(values).all() and (values[1] > 0).all()):
      raise errors.DataError(
        f'{path} is damaged, or is of a newer lingo. It must have version '
        f'{_STATISTICS_VERSION}, and a mean and a positive deviation for each bin.'
      )
    if values.shape[1] != bins:
      raise errors.DataError(
        f'{path} has {values.shape[1]} bins, but num_bins is {bins}.'
      )
    return values[0].tolist(), values[1].tolist()

  def Utterances(self) -> Iterator[tuple[str, int, np.ndarray]]:
    """Yields each utterance's origin, its number of frames, and its labels."""
    for part in self.parts:
      utterances = self._Open(part, self.do_eval)
      for i in range(len(utterances)):
        example = utterances.Get(i, 0)
        yield utterances.Origin(i, 0), len(example['frames']), example['labels']

  def SyntheticBatch(self, seed: int = 0) -> core.NestedMap:
    batch = super().SyntheticBatch(seed)
    batch.labels_paddings[:, max(1, batch.frames.shape[1] // 16) :] = (
      1  # So that they fit.
    )
    return batch


def _IsClosed(path: pathlib.Path) -> bool:
  """Whether a folder on the way hides whether there is such a file."""
  try:
    path.stat()
  except (OSError, ValueError) as e:
    return isinstance(e, PermissionError)
  return False
