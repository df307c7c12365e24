"""The tokenizer of a pretrained model."""

import pathlib
from collections.abc import Iterable
from typing import Any

from lingo import config, errors, hub
from lingo.text import base_tokenizer


class HuggingFaceTokenizer(base_tokenizer.FileTokenizer[Any]):
  """Reads the `tokenizer.json` of a model. A run keeps a copy among its assets."""

  _path_field = 'source'
  _suffix = '.json'

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params().Delete('target_unk_id', 'target_sos_id', 'target_eos_id')
    p.Define('source', '', "A model's name on the Hugging Face hub, or its folder.")
    p.Define('unk_token', '[UNK]', 'The unknown token.')
    p.Define('sos_token', '[CLS]', 'The token that starts a text.')
    p.Define('eos_token', '[SEP]', 'The token that ends one.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    self._given = ''  # The source is no file: `Learn` fetches that.

  def Learn(self, lines: Iterable[str]) -> bytes:
    path = hub.File(self.params.source, 'tokenizer.json')
    self._Load(path)  # So that an error names this file, not its copy.
    return path.read_bytes()

  def _Load(self, path: pathlib.Path) -> Any:
    tokenizers = errors.ImportExtra('tokenizers', 'pretrained')
    try:
      loaded = tokenizers.Tokenizer.from_str(path.read_text('utf-8-sig'))
      if hasattr(loaded, 'compile'):
        loaded.padding = loaded.truncation = None
        return loaded.compile()
    except Exception as e:  # The library raises nothing narrower.
      raise errors.DataError(f'{path} is not a tokenizer: {e}') from None
    # Before tokenizers 1.0, which transformers does not yet allow.
    loaded.no_padding()
    loaded.no_truncation()
    loaded.encode_special_tokens = True
    return loaded

  def _Size(self, vocabulary: Any) -> int:
    return vocabulary.get_vocab_size()

  @property
  def _vocabulary(self) -> Any:
    if (vocabulary := self._Available()) is not None:
      return vocabulary
    return self._Adopt(hub.File(self.params.source, 'tokenizer.json'))

  def TokenId(self, token: str) -> int:
    """Returns the id of a token such as `[MASK]`."""
    if (found := self._vocabulary.token_to_id(token)) is None:
      raise errors.ConfigError(
        f'The tokenizer of {self.params.source} has no token {token!r}.'
      )
    return found

  def _SpecialIds(self) -> tuple[int, int, int]:
    p = self.params
    return (
      self.TokenId(p.unk_token),
      self.TokenId(p.sos_token),
      self.TokenId(p.eos_token),
    )

  def Encode(self, text: str) -> list[int]:
    text = text.encode(errors='replace').decode()  # The library refuses surrogates.
    vocabulary, option = self._vocabulary, 'encode_special_tokens'
    as_text = {} if hasattr(vocabulary, option) else {option: True}  # `[SEP]` is text.
    return list(vocabulary.encode(text, add_special_tokens=False, **as_text).ids)

  def Decode(self, ids: Iterable[int]) -> str:
    return self._vocabulary.decode(list(map(int, ids)), skip_special_tokens=False)

  @property
  def keeps_blank_lines(self) -> bool:  # type: ignore[override]
    """Whether the vocabulary can spell a line end, as GPT-2's can."""
    return self.Decode(self.Encode('\n')) == '\n'

  @property
  def line_end_id(self) -> int:
    return self.Encode('\n')[-1] if self.keeps_blank_lines else self.eos_id

  def EncodeDocument(self, text: str) -> list[int]:
    return self.Encode(text) if self.keeps_blank_lines else super().EncodeDocument(text)

  def DecodeDocument(self, ids: Iterable[int]) -> str:
    return self.Decode(ids) if self.keeps_blank_lines else super().DecodeDocument(ids)
