"""Sentence pairs."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lingo import config, data, text
from lingo.config import params as params_lib
from lingo.data import tally
from lingo.tasks.mt import corpus


class TranslationInput(data.RecordInput):
  """Reads line-aligned files, or two columns of a table, with one vocabulary.

  A batch has `source` and `target`, each ending in EOS, with their paddings. Unless it
  is packed, it has the raw `source_text` and `target_text` too.
  """

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params().Set(tokenizer=text.WpmTokenizer.Params(), max_length=256)
    p.Define('skip_empty', True, 'Whether a pair with an empty side is skipped.')
    params_lib.Formerly(p, 'skip_empty', False)
    p.Define('source_prefix', '', "Goes before each source, as in 'summarize: '.")
    return p

  @classmethod
  def ReadFrom(cls, p: config.Params, path: str) -> None:
    old = p.file_datasource
    super().ReadFrom(p, path)
    p.file_datasource = corpus.SourceLike(old, path)

  def _Features(self) -> dict[str, data.Feature]:
    tokens = data.Feature(np.int32, (None,), is_tokens=True)
    texts = () if self.params.pack else ('source_text', 'target_text')
    return dict.fromkeys(texts, data.Feature(bytes)) | {
      'source': tokens,
      'target': tokens,
    }

  def _Columns(self) -> tuple[str, ...]:
    return ('source', 'target')

  def _Examples(self, record: data.Record) -> Iterator[dict[str, Any]]:
    pair = record.Texts()
    if len(pair) != 2:
      raise ValueError(
        f'holds {len(pair)} texts, where a pair of sentences was expected.'
      )
    if self.params.skip_empty and not all(map(str.strip, pair)):
      tally.Skip('blank on one side')
      return
    example: dict[str, Any] = {}
    for side, sentence in zip(('source', 'target'), pair, strict=True):
      prefix = self.params.source_prefix if side == 'source' else ''
      example[side] = [*self.tokenizer.Encode(prefix + sentence), self.tokenizer.eos_id]
      if not self.params.pack:
        example[f'{side}_text'] = self.tokenizer.Normalize(sentence).encode()
    yield example
