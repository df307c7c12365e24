"""Streams a tarball or folder of audio into sharded TFRecords of log-mel frames.

Each record is a tf.train.Example with `uttid`, `transcript`, `frames` (flattened
[time, num_bins]), `num_bins` and `sample_rate`.
"""

import argparse
import contextlib
import logging
import sys
import time
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

from lingo import errors, fs, startup

_PROGRESS_SECONDS = 5
_MOST_OPEN_SHARDS = 1 << 12

_log = logging.getLogger('lingo.tools.create_asr_features')


def _Transcripts(args: argparse.Namespace) -> Iterator[tuple[str, str]]:
  from lingo.data import files, patterns, records
  from lingo.tasks.asr import corpus

  if not args.transcripts:
    return corpus.LibriSpeechTranscripts(args.input)
  options = files.ReadOptions('csv', args.encoding, ('path', 'transcript'))
  rows = records.ReadRecords(
    files.FileSet((patterns.Literal(args.transcripts),), options)
  )
  return (
    (row.value['path'], ' '.join(row.value['transcript'].split())) for row in rows
  )


def _Example(uttid: str, transcript: str, frames: Any, sample_rate: int) -> bytes:
  import tensorflow as tf

  example = tf.train.Example()
  fields = example.features.feature
  fields['uttid'].bytes_list.value.append(uttid.encode(errors='replace'))
  fields['transcript'].bytes_list.value.append(transcript.encode())
  fields['frames'].float_list.value.extend(frames.ravel().tolist())
  fields['num_bins'].int64_list.value.append(frames.shape[1])
  fields['sample_rate'].int64_list.value.append(sample_rate)
  return example.SerializeToString(deterministic=True)


def Run(args: argparse.Namespace) -> None:
  from lingo.data import tally

  with tally.Reporting(args.input) as counted:
    _Convert(args, counted)


def _Convert(args: argparse.Namespace, counted: Any) -> None:
  import tensorflow as tf

  from lingo.data import limits, tally
  from lingo.tasks.asr import audio, corpus, log_mel

  count = args.num_shards
  if count < 1 or not 0 <= (args.shard_id or 0) < count:
    raise errors.UserError(
      '--num_shards must be at least 1, and --shard_id from 0 to below it.'
    )
  if args.shard_id is None:
    limits.Check('Without --shard_id, --num_shards', count, _MOST_OPEN_SHARDS)
  p = log_mel.MelAsrFrontend.Params().Set(
    sample_rate=args.sample_rate, num_bins=args.num_bins
  )
  frontend, listed = p.Instantiate(), list(_Transcripts(args))
  index, skips = corpus.Index((entry[0], entry) for entry in listed), corpus.Skips()
  unheard = dict.fromkeys(listed)
  written, paired, shown = 0, 0, time.monotonic()
  with contextlib.ExitStack() as stack:
    writers = {}
    for shard in range(count) if args.shard_id is None else [args.shard_id]:
      draft = stack.enter_context(
        fs.Publishing(f'{args.out}-{shard:05d}-of-{count:05d}')
      )
      writers[shard] = stack.enter_context(tf.io.TFRecordWriter(str(draft)))
    for name, read in corpus.Members(args.input):
      if not audio.IsAudio(name):
        continue
      uttid, entries = corpus.UtteranceId(name), index.Find(name)
      texts = {text for _, text in entries if text}
      for entry in entries:
        unheard.pop(entry, None)
      shard = zlib.crc32(uttid.encode(errors='replace')) % count
      if shard not in writers:
        paired += len(texts) == 1
      elif len(texts) != 1:
        skips.Add(
          name, f'it has {"conflicting transcripts" if texts else "no transcript"}'
        )
      elif (samples := skips.Decode((name, read), args.sample_rate)) is not None:
        writers[shard].write(
          _Example(uttid, texts.pop(), frontend.Extract(samples), args.sample_rate)
        )
        written += 1
      if time.monotonic() - shown > _PROGRESS_SECONDS:
        shown = time.monotonic()
        _log.info(f'{written} utterances so far; now at {name}')
    if unheard:
      tally.Skip('a transcript has no audio', next(iter(unheard))[0], len(unheard))
    counted.RaiseFaults()  # Before a shard appears.
    if not written and (skips.count or not paired):  # One shard of many may be empty.
      raise errors.DataError(
        f'Nothing in {args.input} is usable ({skips.count} files skipped). It needs WAV, '
        'FLAC or MP3 files, and --transcripts or *.trans.txt files.'
      )
  print(f'Wrote {written} utterances to {args.out}-*; skipped {skips.count} files.')


def Main(argv: Sequence[str] | None = None) -> int:
  parser = argparse.ArgumentParser(
    prog='python -m lingo.tools.create_asr_features', description=__doc__
  )
  parser.add_argument('input', help='a tarball or folder')
  parser.add_argument('--out', required=True, help='the prefix, such as train.tfrecord')
  parser.add_argument(
    '--transcripts', help="a CSV of path,transcript; default: LibriSpeech's layout"
  )
  parser.add_argument('--encoding', default='utf-8', help='of that CSV')
  parser.add_argument('--num_shards', type=int, default=1)
  parser.add_argument(
    '--shard_id', type=int, help='write only this shard; default: all'
  )
  parser.add_argument(
    '--sample_rate', type=int, default=16000, help='audio is resampled to it'
  )
  parser.add_argument('--num_bins', type=int, default=80)
  args = parser.parse_args(argv)
  startup.ImportTensorFlow()
  return startup.RunCommand(lambda: Run(args))


if __name__ == '__main__':
  sys.exit(Main())
