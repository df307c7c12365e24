"""The tokenizer of a pretrained model."""

import contextlib
import functools
import json
import logging
import pathlib
import tempfile
import threading
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from lingo import config, errors, fs, hub
from lingo.text import base_tokenizer, file_tokenizer

_SETTINGS = 'tokenizer_config.json'
TEMPLATE = 'chat_template.jinja'
TOKEN_KEYS = [f'{x}_token' for x in ('unk', 'cls', 'sep', 'bos', 'eos', 'pad', 'mask')]
_COMPANIONS_VERSION = 1
_SWITCH = threading.Lock()
# Where each of those settings goes in a tokenizer.json: the part, its type and its key.
_PLACES = {
  'do_lower_case': ('normalizer', 'BertNormalizer', 'lowercase'),
  'strip_accents': ('normalizer', 'BertNormalizer', 'strip_accents'),
  'tokenize_chinese_chars': ('normalizer', 'BertNormalizer', 'handle_chinese_chars'),
  'add_prefix_space': ('pre_tokenizer', 'ByteLevel', 'add_prefix_space'),
}
_MODELS = {'BertNormalizer': 'WordPiece', 'ByteLevel': 'BPE'}
# With these, transformers takes tokenizer.json as it is.
_PLAIN_CLASSES = ('PreTrainedTokenizerFast', 'TokenizersBackend')

_log = logging.getLogger(__name__)


def SpecialTokens(source: str) -> dict[str, str]:
  """Returns those that a model's settings name, by keys such as `cls_token`."""
  settings = hub.OptionalJson(source, _SETTINGS)
  if 'added_tokens_decoder' not in settings:  # The older layout.
    settings |= hub.OptionalJson(source, 'special_tokens_map.json')
  found = {}
  for key in TOKEN_KEYS:
    value = settings.get(key)
    token = value.get('content', value) if isinstance(value, dict) else value
    if not isinstance(token, str | None):
      raise errors.DataError(f'{source}: {key} must be a string, not {value!r}.')
    if token:
      found[key] = token
  return found


def _ApplySettings(source: str, described: dict[str, Any], unk_token: str) -> bool:
  """Changes a tokenizer.json as the model's settings say; returns whether they differ."""
  settings, model = hub.OptionalJson(source, _SETTINGS), described['model']
  if settings.get('tokenizer_class') in _PLAIN_CLASSES:
    return False
  before = json.dumps(described)
  for name, (part, kind, key) in _PLACES.items():
    if (value := settings.get(name)) is None:
      continue
    if not isinstance(value, bool):
      raise errors.DataError(
        f'{source}: {name} in {_SETTINGS} must be true or false, not {value!r}.'
      )
    stage = described.get(part) or {}
    steps = [(x.get('type'), x.get(key)) for x in stage.get('pretokenizers', ())]
    if stage.get('type') == kind:
      described[part][key] = value
    elif model.get('type') == _MODELS[kind] and (kind, value) not in steps:
      _log.warning(f'{source}: {name} has no effect, since the {part} is no {kind}.')
  if 'max_input_chars_per_word' in model and unk_token in model['vocab']:  # WordPiece.
    model['unk_token'] = unk_token
  return json.dumps(described) != before


class HuggingFaceTokenizer(file_tokenizer.FileTokenizer[Any]):
  """Reads the `tokenizer.json` of a model, as its `tokenizer_config.json` amends it.

  A run keeps the result among its assets, and the `companions` beside it.
  """

  _path_field = 'source'
  _suffix = '.json'

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params().Delete('target_unk_id', 'target_sos_id', 'target_eos_id')
    p.Define('source', '', "A model's name on the Hugging Face hub, or its folder.")
    p.Define('unk_token', '[UNK]', 'The unknown token.')
    p.Define('sos_token', '[CLS]', 'The token that starts a text.')
    p.Define('eos_token', '[SEP]', 'The token that ends one.')
    p.Define('pair_separators', 1, 'How many end tokens stand between two texts.')
    p.Define(
      'parse_special_tokens',
      False,
      'Whether text that spells a special token, such as <|endoftext|>, becomes that '
      "token. Leave it off for users' text. A chat's messages always stay text.",
    )
    p.Define('companions', [], "The model's other small files that a run keeps.")
    p.Define('chat_template', '', "A Jinja template, in place of the model's own.")
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    self._given = ''  # The source is no file: `Learn` fetches that.

  def Fit(self, lines_fn: base_tokenizer.LinesFn, datadir: str = '') -> None:
    super().Fit(lines_fn, datadir)
    if (kept := self._companions_file) and self.params.companions and not kept.exists():
      content = {'version': _COMPANIONS_VERSION, 'files': self.companions}
      fs.WriteText(kept, json.dumps(content))

  @property
  def _companions_file(self) -> pathlib.Path | None:
    return self._asset and self._asset.with_suffix('.companions.json')

  @functools.cached_property
  def companions(self) -> dict[str, str]:
    """The text of each of `companions` that the model has, by name."""
    p, kept = self.params, self._companions_file
    if not (kept and kept.exists()):
      paths = {
        name: hub.OptionalFile(p.source, name, name == TEMPLATE)
        for name in p.companions
      }
      return {name: hub.ReadText(path) for name, path in paths.items() if path}
    stored = hub.ReadJson(kept)
    if stored.get('version') != _COMPANIONS_VERSION:
      raise errors.DataError(f'{kept} is damaged, or is of a newer lingo.')
    return stored['files']

  def Companion(self, name: str) -> dict[str, Any]:
    """Returns the settings in a JSON file among `companions`; none if it is absent."""
    text = self.companions.get(name, '{}')
    return hub.ParseJson(text, f'{name} of {self.params.source}')

  def ToHuggingFace(self) -> dict[str, Any]:
    is_kept = self._asset and self._asset.exists()
    return json.loads(self._asset.read_bytes() if is_kept else self.Learn(()))  # type: ignore[union-attr]

  def Learn(self, lines: Iterable[str]) -> bytes:
    path = hub.File(self.params.source, 'tokenizer.json')
    self._Load(path)  # So that an error names this file, not its copy.
    content = path.read_bytes()
    described = json.loads(content)
    is_changed = _ApplySettings(self.params.source, described, self.params.unk_token)
    return json.dumps(described).encode() if is_changed else content

  def _Load(self, path: pathlib.Path) -> Any:
    tokenizers = errors.ImportExtra('tokenizers', 'pretrained')
    try:
      loaded = tokenizers.Tokenizer.from_str(path.read_text('utf-8-sig'))
      if hasattr(loaded, 'compile'):
        loaded.padding = loaded.truncation = None
        return loaded.compile()
    except OSError as e:
      raise errors.CannotRead(path, e) from None
    except Exception as e:  # The library raises nothing narrower.
      raise errors.DataError(f'{path} is not a tokenizer: {e}') from None
    # Before tokenizers 1.0, which transformers does not yet allow.
    loaded.no_padding()
    loaded.no_truncation()
    return loaded

  def _Size(self, vocabulary: Any) -> int:
    return vocabulary.get_vocab_size()

  @property
  def _vocabulary(self) -> Any:
    if (vocabulary := self._Available()) is not None:
      return vocabulary
    with tempfile.TemporaryDirectory() as scratch:
      path = pathlib.Path(scratch, 'tokenizer.json')
      path.write_bytes(self.Learn(()))
      return self._Adopt(path)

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

  @functools.cached_property
  def special_tokens(self) -> dict[str, int]:
    """The id of each token that plain text cannot spell."""
    added = self.ToHuggingFace().get('added_tokens', ())
    return {x['content']: self.TokenId(x['content']) for x in added if x.get('special')}

  def Encode(self, text: str) -> list[int]:
    return self.EncodeWith(text, self.params.parse_special_tokens)

  def EncodeWith(self, text: str, specials: bool, framed: bool = False) -> list[int]:
    """Returns the ids of a text.

    Args:
      text: Any string.
      specials: Whether what spells a special token becomes that token.
      framed: Whether to add what the model expects around a text, such as a start token.
    """
    text = text.encode(errors='replace').decode()  # The library refuses surrogates.
    encode = functools.partial(self._vocabulary.encode, text, add_special_tokens=framed)
    if not hasattr(self._vocabulary, 'encode_special_tokens'):
      return list(encode(encode_special_tokens=not specials).ids)
    with _SWITCH:  # Before tokenizers 1.0, that is state which threads would share.
      self._vocabulary.encode_special_tokens = not specials
      return list(encode().ids)

  def Decode(self, ids: Iterable[int]) -> str:
    size = self.vocab_size  # A model's table may have rows to spare.
    known = [int(i) for i in ids if i < size]
    return self._vocabulary.decode(known, skip_special_tokens=False)

  @functools.cached_property
  def keeps_blank_lines(self) -> bool:  # type: ignore[override]
    """Whether the vocabulary can spell a line end, as GPT-2's can."""
    return self.Decode(self.Encode('\n')) == '\n'

  @property
  def line_end_id(self) -> int:
    return self.Encode('\n')[-1] if self.keeps_blank_lines else self.eos_id

  def EncodeDocument(self, text: str) -> list[int]:
    return self.Encode(text) if self.keeps_blank_lines else super().EncodeDocument(text)

  def _EncodeDocuments(self, texts: Sequence[str]) -> list[np.ndarray]:
    # Before tokenizers 1.0, ids come only as a list.
    is_older = hasattr(self._vocabulary, 'encode_special_tokens')
    if self.keeps_blank_lines and not is_older:
      encode = functools.partial(
        self._vocabulary.encode,
        add_special_tokens=False,
        encode_special_tokens=not self.params.parse_special_tokens,
      )
      with contextlib.suppress(UnicodeError, TypeError):  # One holds a surrogate.
        return [np.from_dlpack(encode(text).ids_dlpack) for text in texts]
    return super()._EncodeDocuments(texts)

  def DecodeDocument(self, ids: Iterable[int]) -> str:
    return self.Decode(ids) if self.keeps_blank_lines else super().DecodeDocument(ids)
