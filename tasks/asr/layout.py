"""Finds a speech corpus in a user's folder."""

import contextlib
import os
import re
from collections.abc import Sequence

from lingo import config, data, errors
from lingo.data import patterns, splits
from lingo.text import lines

_LIBRISPEECH = '.trans.txt'
# An id where a header would be.
_LJ_SPEECH = re.compile(r'\s*"?[\w-]*\d[\w-]*(\.wav)?"?\s*\|')
_PATHS = 'path', 'audio', 'file_name', 'audio_filepath', 'file'
_TEXTS = 'transcript', 'sentence', 'text', 'transcription', 'normalized_text'


def FindSpeech(
  datadir: str | None, split: str, encoding: str = 'utf-8', others: Sequence[str] = ()
) -> config.InstantiableParams | None:
  """Returns a source for a split of a table of recordings, LJ Speech or LibriSpeech."""

  def Source(found: list[str]) -> config.InstantiableParams:
    p = data.SimpleDataSource.Params().Set(file_pattern=patterns.Literal(found[0]))
    if patterns.Plain(found[0]).lower().endswith(_LIBRISPEECH):
      return p.Set(file_type='librispeech')
    with contextlib.suppress(errors.DataError):
      is_table = datadir and patterns.Ending(found[0]) == '.csv'
      if is_table and _LJ_SPEECH.match(
        lines.Head(os.path.join(datadir or '', found[0]), encoding)
      ):
        return p.Set(file_type='ljspeech')
    record = splits.FirstRecord(p.Copy().Set(encoding=encoding), datadir)
    is_embedded = isinstance(record.get('audio'), dict | bytes)
    names = ['audio' if is_embedded else splits.Column(record, _PATHS)]
    names.append(splits.Column(record, _TEXTS))
    return p if names == [_PATHS[0], _TEXTS[0]] else p.Set(columns=names)

  rest = [*data.TableEndings(), _LIBRISPEECH, *others]
  p = data.FindSplit(datadir, split, ['.csv', '.tsv'], Source, True, encoding, rest)
  if p and p.holdout_files:  # A few files have few speakers, and all are read anyway.
    p.holdout_files = 0
  return p
