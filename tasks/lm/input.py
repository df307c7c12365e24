"""Text for language models."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lingo import config, core, data, errors, text
from lingo.data import batching, conversion, examples, files, records, tally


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
    has_eos = isinstance(self.tokenizer, text.HuggingFaceTokenizer)
    self._uses_eos = has_eos and params.end_documents
    self._longest = params.seq_len if params.isolate_documents else 0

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

  def _Examples(self, record: data.Record) -> Iterator[dict[str, list[int]]]:
    for document, ends_in_eos in self._Documents(record):
      ids = self.tokenizer.EncodeDocument(document)
      yield from self._Rows([*ids, self.tokenizer.eos_id] if ends_in_eos else ids)

  def _InBulk(self) -> conversion.Bulk | None:
    def Finish(documents: list[tuple[str, bool]]) -> Iterator[list[dict[str, Any]]]:
      texts, ends = zip(*documents, strict=True)
      eos = np.array([self.tokenizer.eos_id], np.int32)
      for ids, ends_in_eos in zip(
        self.tokenizer._EncodeDocuments(texts), ends, strict=True
      ):
        yield self._Rows(np.concatenate([ids, eos]) if ends_in_eos else ids)

    is_fast = type(self.tokenizer) in (text.WpmTokenizer, text.HuggingFaceTokenizer)
    is_own = type(self)._Examples is PackedTextInput._Examples
    return conversion.Bulk(self._Documents, Finish) if is_fast and is_own else None

  def _Documents(self, record: data.Record) -> list[tuple[str, bool]]:
    """Returns its text, if it has any, and whether an EOS is to follow."""
    document = record.Document('\n')
    is_line = isinstance(record.value, str)
    if not (is_line or (document := document.removesuffix('\n'))):
      tally.Skip('no text')
      return []
    if self._uses_eos and not is_line:
      return [(document, True)]
    return [(document if record.is_cut else document + '\n', False)]

  def _Rows(self, ids: Any) -> list[dict[str, Any]]:
    if not (length := self._longest):
      return [{'tokens': ids}]
    return [{'tokens': ids[i : i + length]} for i in range(0, len(ids), length)]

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
