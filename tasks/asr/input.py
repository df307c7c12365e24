"""Utterances: log-mel frames with their transcripts."""

import functools
import hashlib
import itertools
import json
import os
import pathlib
import posixpath
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from lingo import config, core, data, errors, fs, stores, text
from lingo.data import files, limits, records, tally
from lingo.tasks.asr import audio, corpus, log_mel

_STATISTICS, _STATISTICS_VERSION = 'feature_statistics.json', 1
_LEAST_DEVIATION = 1e-2
_MOST_LABELS = 1 << 16
_LEAST_WINDOW, _MOST_WINDOWS = 256, 64  # Each reads the table up to its end.


class _AudioFiles(NamedTuple):
  """Those that so many rows refer to."""

  stats: dict[str, stores.Stat]
  rows: int
  are_packed: bool


class SpeechInput(data.RecordInput):
  """Reads a table of `path` and `transcript`, or the output of `create_asr_features`.

  A path starts at the table's folder or its `clips`, or names a member of a tarball there.
  In its place the table may hold the file, as bytes or as a struct that has `bytes`.
  A batch has `frames` `[B, T, bins]`, `labels`, their paddings, `uttid` and `transcript`.
  """

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = (
      super()
      .Params()
      .Delete('pack', 'start_early')
      .Set(tokenizer=text.CharTokenizer.Params())
    )
    p.Define('frontend', log_mel.MelAsrFrontend.Params(), 'Turns samples into frames.')
    p.Define('max_labels', 600, 'The most tokens in a transcript.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    limits.CheckFields(params, {'max_labels': _MOST_LABELS})
    self._audio_files: dict[files.FileSet, _AudioFiles] = {}
    self._listed = functools.cache(stores.Children)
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
      path, transcript = row.value
      if not transcript.strip():
        skips.Add(path, 'it has no transcript')
      elif (
        samples := skips.Decode(member, self.params.frontend.sample_rate)
      ) is not None:
        yield row._replace(value=(corpus.UtteranceId(path), transcript, samples))

  def _Rows(
    self, part: files.FileSet
  ) -> Iterator[tuple[data.Record, str, str | bytes]]:
    """Yields each row as `(path, transcript)`, its table's folder, and its audio.

    That is the file's content if the table holds it, or else where the file would be.
    """
    for row in records.ReadRecords(part):
      cells = list(row.value.values()) if isinstance(row.value, dict) else row.Texts()
      name, content = next(iter(cells), None), None
      if isinstance(name, dict):
        content = name.get('bytes')
        name = name.get('path')
      elif isinstance(name, bytes):
        name, content = None, name
      if isinstance(content, bytes):
        name = name or f'{row.file}:{row.line}'
      texts = [cell for cell in [name, *cells[1:]] if isinstance(cell, str)]
      if len(texts) != 2:
        tally.Fault(f'{row.file}:{row.line}: expected a path and a transcript.')
        continue
      folder, row = (
        os.path.dirname(part.Path(row.file)),
        row._replace(value=tuple(texts)),
      )
      if isinstance(content, bytes):
        yield row, folder, content
        continue
      name = texts[0].replace('\\', '/')
      places = [_Joined(folder, name)]
      if not part.options.legacy_reading:  # Common Voice has its audio in `clips`.
        places += [_Joined(folder, sub, name.strip()) for sub in ('', 'clips')]
      yield row, folder, next(filter(self._IsFile, places), places[0])

  def _IsFile(self, path: str) -> bool:
    if not stores.IsUrl(path):
      return os.path.isfile(path)
    folder, _, name = path.rpartition('/')
    return self._listed(folder).get(name) is False

  def _Audio(
    self, part: files.FileSet, skips: corpus.Skips
  ) -> Iterator[tuple[data.Record, corpus.Member]]:
    packed: dict[str, dict[tuple[str, int], data.Record]] = {}
    for row, folder, found in self._Rows(part):
      if isinstance(found, bytes):
        yield row, (f'{row.file}:{row.line}', found.__bytes__)
      elif self._IsFile(found) or _IsClosed(pathlib.Path(found)):
        yield row, (found, functools.partial(stores.Read, found))
      else:
        packed.setdefault(folder, {})[row.file, row.line] = row
    for folder, missing in packed.items():
      index = corpus.Index((row.value[0], key) for key, row in missing.items())
      for tarball in corpus.Tarballs(folder):
        for name, read in corpus.Members(tarball):
          for key in index.Find(name) if audio.IsAudio(name) else ():
            if key in missing:
              yield missing.pop(key), (name, read)
      for row in missing.values():
        skips.Add(
          f'{row.file}:{row.line}', f'there is no such audio file ({row.value[0]})'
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

  def _Referred(self, part: files.FileSet) -> _AudioFiles:
    if part not in self._audio_files:
      count, paths, folders = 0, set(), set()
      with tally.Collecting():
        for _, folder, found in (
          () if part.file_type == 'tfrecord' else self._Rows(part)
        ):
          if isinstance(found, str):
            count += 1
            paths.add(found) if self._IsFile(found) else folders.add(folder)
          elif not count:  # The tables hold their audio, and are too large to read now.
            break
      tarballs = {path for folder in folders for path in corpus.Tarballs(folder)}
      stats = {path: stores.StatOf(path) for path in paths | tarballs}
      self._audio_files[part] = _AudioFiles(stats, count, bool(tarballs))
    return self._audio_files[part]

  def _IsSeparable(self, part: files.FileSet) -> bool:
    return super()._IsSeparable(part) and not self._Referred(part).are_packed

  def _Windows(self, unit: files.FileSet) -> list[tuple[int, int | None]]:
    count = self._Referred(unit).rows if len(unit.only) == 1 else 0
    starts = range(0, count, max(_LEAST_WINDOW, count // _MOST_WINDOWS))
    return list(itertools.zip_longest(starts, starts[1:]))

  def _FilesKey(self, unit: files.FileSet) -> str:
    if not any(self._Referred(part).stats for part in self.parts):
      return ''
    stats, top = sorted(self._Referred(unit).stats.items()), unit.root or '.'
    described = [(os.path.relpath(path, top), x.version) for path, x in stats]
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()

  def Fingerprint(self) -> dict[str, str]:
    """Audio counts by its sizes alone, since reading it all would slow every start."""
    referred = tally.Each(self._Referred, self.parts)
    stats = {path: x for found in referred for path, x in found.stats.items()}
    sizes = json.dumps([stats[path].size for path in sorted(stats)])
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
      raise errors.CannotRead(path, e) from None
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


def _Joined(folder: str, *names: str) -> str:
  """A table cannot send lingo to a URL of its own choosing."""
  if not stores.IsUrl(folder):
    return str(pathlib.Path(folder, *names))
  return f'{folder}/{posixpath.normpath(posixpath.join(*names))}'


def _IsClosed(path: pathlib.Path) -> bool:
  """Whether a folder on the way hides whether there is such a file."""
  try:
    path.stat()
  except (OSError, ValueError) as e:
    return isinstance(e, PermissionError)
  return False
