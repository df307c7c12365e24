"""Text for language models."""

import functools
from collections.abc import Iterator

import numpy as np

from lingo import config, core, data, errors, text
from lingo.data import batching, examples, files, records, tally


class PackedTextInput(data.RecordInput):
  """Full rows of `ids`, `labels` and `weights`, each [batch_size, seq_len].

  A document is a line of text, or the `text` column of a table or of JSON Lines. Rows
  are windows over all documents end to end, unless `isolate_documents` is on. A line
  end or EOS follows each document, and a line end goes before the first.
  """

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('seq_len', 128, 'The tokens in a row.')
    p.Define(
      'isolate_documents',
      False,
      'Packs whole documents, and adds `segment_ids` and `segment_pos`. A document '
      'longer than a row becomes several.',
    )
    p.Define(
      'end_documents',
      True,
      "Whether a document of a table or of JSON Lines ends in the tokenizer's EOS, where "
      'that is a token of a pretrained model, and not in a line end.',
    )
    config.params.Formerly(p, 'end_documents', False)
    p.tokenizer = text.WpmTokenizer.Params()
    return p.Delete(*batching.FIELDS)

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    if self.params.seq_len < 1:
      raise errors.ConfigError(
        f'`seq_len` must be positive, not {self.params.seq_len}.'
      )

  def _Batching(self) -> batching.Options:
    p = self.params
    # A window also holds the token before those that it predicts.
    length = p.seq_len if p.isolate_documents else p.seq_len + 1
    return batching.Options(p.batch_size, row_length=length, pack=p.isolate_documents)

  def _Features(self) -> dict[str, data.Feature]:
    return {'tokens': data.Feature(np.int32, (None,), is_tokens=True)}

  def _Columns(self) -> tuple[str, ...]:
    return ('text',)

  def _Records(self, part: files.FileSet) -> Iterator[data.Record]:
    keep = self.tokenizer.keeps_blank_lines and not self.params.isolate_documents
    return records.ReadRecords(part, keep_blank_lines=keep)

  def _Examples(self, record: data.Record) -> Iterator[dict[str, np.ndarray]]:
    document = record.Document('\n')
    is_line = isinstance(record.value, str)
    if not (is_line or (document := document.removesuffix('\n'))):
      tally.Skip('no text')
      return
    encode = self.tokenizer._DocumentArray
    if not is_line and self._eos is not None:
      ids = np.concatenate([encode(document), self._eos])
    else:
      ids = encode(document if record.is_cut else document + '\n')
    if not (length := self._longest):
      yield {'tokens': ids}
      return
    yield from ({'tokens': ids[i : i + length]} for i in range(0, len(ids), length))

  @functools.cached_property
  def _eos(self) -> np.ndarray | None:
    """What ends a document of a table, if that is no line end."""
    has_eos = isinstance(self.tokenizer, text.HuggingFaceTokenizer)
    is_used = self.params.end_documents and has_eos
    return np.array([self.tokenizer.eos_id], np.int32) if is_used else None

  @functools.cached_property
  def _longest(self) -> int:
    return self.params.seq_len if self.params.isolate_documents else 0

  def _View(self, rows: examples.TableExamples, seed: int | None) -> examples.Examples:
    p = self.params
    if p.isolate_documents:
      return rows
    line_end = self.tokenizer.line_end_id
    return examples.TokenWindows(rows, 'tokens', p.seq_len, line_end, seed)

  def _NumTokens(self, batch: core.NestedMap) -> int:
    return int((batch.tokens_paddings[:, -self.params.seq_len :] == 0).sum())

  @data.RowByRow
  def _FinishBatch(self, batch: core.NestedMap) -> core.NestedMap:
    p = self.params
    result = core.NestedMap(
      labels=batch.tokens[:, -p.seq_len :].copy(),
      weights=1 - batch.tokens_paddings[:, -p.seq_len :],
    )
    if p.isolate_documents:
      result.segment_ids = batch.tokens_segment_ids
      result.segment_pos = batch.tokens_segment_pos
      result.ids = np.roll(batch.tokens, 1, axis=1)
      result.ids[result.segment_pos == 0] = self.tokenizer.line_end_id
    else:
      result.ids = batch.tokens[:, :-1].copy()
    if 'source_id' in batch:
      result.source_id = batch.source_id
    return result
