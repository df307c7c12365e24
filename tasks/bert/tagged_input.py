"""Sentences with a tag for each word."""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lingo import config, core, data, errors
from lingo.data import conll, files, patterns, tally
from lingo.data.features import Example
from lingo.tasks.bert import input as input_lib

ENDINGS = ['.jsonl', *conll.ENDINGS]


def Rows(
  tokenizer: Any, words: Sequence[str], limit: int
) -> Iterator[tuple[list[int], list[int]]]:
  """Yields the ids of as many rows as the words need, and where each word starts."""
  ids, starts = [tokenizer.sos_id], list[int]()
  for word in words:
    pieces = tokenizer.Encode(f' {word}')[: limit - 2] or [tokenizer.unk_id]
    if len(ids) + len(pieces) >= limit:
      yield [*ids, tokenizer.eos_id], starts
      ids, starts = [tokenizer.sos_id], []
    starts.append(len(ids))
    ids += pieces
  yield [*ids, tokenizer.eos_id], starts


class TaggedTextInput(input_lib._TextInput):
  """Reads JSON Lines or CoNLL. A word's first piece has its label, and weight 1.

  It adds `labels` and `weights`, `[B, T]`, and `text`, `[B]`: the words and tags as JSON.
  A sentence that is too long becomes several rows.
  """

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('token_column', 'tokens', 'The column of the words.')
    p.Define('tag_column', 'tags', 'The column of their tags.')
    p.Define('class_names', [], 'The tags that can be predicted.')
    p.Define('label_names', [], 'If set, what the numbers among the tags stand for.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    self.class_names = [str(name) for name in self.params.class_names]
    self._labels = {name: i for i, name in enumerate(self.class_names)}
    if len(self._labels) < len(self.class_names):
      raise errors.ConfigError(f'A tag is listed twice in {self.class_names}.')

  def _Features(self) -> dict[str, data.Feature]:
    sequence = data.Feature(np.int32, (None,))
    return {'labels': sequence, 'ids': input_lib._TOKENS, 'text': data.Feature(bytes)}

  def _Columns(self) -> tuple[str, ...]:
    return self.params.token_column, self.params.tag_column

  def _WithColumns(self, part: files.FileSet) -> files.FileSet:
    part = super()._WithColumns(part)
    is_conll = all(patterns.Ending(x) in conll.ENDINGS for x in part.patterns)
    if part.options.file_type or not is_conll:
      return part
    options = dataclasses.replace(part.options, file_type='conll')
    return dataclasses.replace(part, options=options)

  def _Texts(self, record: data.Record) -> list[str]:
    return [' '.join(_WordsAndTags(record)[0])]

  def _Examples(self, record: data.Record) -> Iterator[Example]:
    words, tags = _WordsAndTags(record, self.params.label_names)
    if not words:
      tally.Skip('no words')
      return
    tally.Note(f'{len(self.class_names)} tags')
    if unknown := [tag for tag in tags if tag not in self._labels]:
      tally.Cut(
        f'the tag {unknown[0]!r} is not among the classes, and counts as an error'
      )
    for ids, starts in Rows(self.tokenizer, words, self.params.max_length):
      count, labels = len(starts), np.zeros(len(ids), np.int32)
      labels[starts] = [self._labels.get(tag, -2) + 1 for tag in tags[:count]]
      text = json.dumps([words[:count], tags[:count]]).encode()
      yield {'ids': ids, 'labels': labels, 'text': text}
      words, tags = words[count:], tags[count:]

  def _FinishBatch(self, batch: core.NestedMap) -> core.NestedMap:
    """A tag that is none of the classes has the label -1."""
    batch = super()._FinishBatch(batch)
    del batch['labels_paddings']
    batch.weights = (batch.labels != 0).astype(np.float32)
    batch.labels = np.where(batch.labels > 0, batch.labels - 1, batch.labels)
    return batch


def _WordsAndTags(
  record: data.Record, names: Sequence[str] = ()
) -> tuple[list[str], list[str]]:
  columns = list(record.value.values()) if isinstance(record.value, dict) else []
  if len(columns) != 2 or not all(isinstance(column, list) for column in columns):
    raise ValueError(
      'tagged text needs a list of words and a list of tags, in JSON Lines or in a CoNLL '
      "file, whose name ends in .conll or whose file_type is 'conll'."
    )
  words, tags = columns
  if len(words) != len(tags):
    raise ValueError(f'has {len(words)} words and {len(tags)} tags.')
  for x in (x for x in words + tags if not isinstance(x, str | int) or x == ''):
    raise ValueError(f'has {json.dumps(x)[:40]}, where a word or a tag was expected.')
  return list(map(str, words)), [input_lib.Named(x, names) or str(x) for x in tags]


def FindTags(params: config.InstantiableParams, datadir: str | None) -> list[str]:
  """Returns the sorted tags in a `TaggedTextInput`'s files; without those, stand-ins."""
  return sorted(
    params.label_names
    or input_lib.FindLabels(params, datadir, lambda x: _WordsAndTags(x)[1])
  )
