"""Tokenizers whose vocabulary is a file, and where a run keeps that."""

import functools
import hashlib
import os
import pathlib
import stat
import tempfile
import unicodedata
from collections.abc import Iterable
from typing import Any, Generic, TypeVar

from lingo import config, errors, fs, stores
from lingo.config import params as params_lib
from lingo.text.base_tokenizer import BaseTokenizer, LinesFn

MAX_VOCAB_SIZE = 1 << 22
_Vocabulary = TypeVar('_Vocabulary')


class FileTokenizer(BaseTokenizer, Generic[_Vocabulary]):
  """A tokenizer whose vocabulary is one file: given by the user, or learned.

  The copy among the run's assets wins, so a run outlives the user's file.
  """

  _path_field: str  # The field that may name the user's file.
  _suffix: str

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    self._given = os.path.expanduser(self.params.Get(self._path_field) or '')
    name = self.params.name
    path = pathlib.PureWindowsPath(name if isinstance(name, str) else '/')
    if path.anchor or '..' in path.parts or '\0' in name:
      raise errors.ConfigError(
        f"A tokenizer's `name` is that of a file among the run's assets, not {name!r}. "
        f'To read a vocabulary from elsewhere, set `{self._path_field}`.'
      )
    errors.RequireAtMost('`vocab_size`', self.params.vocab_size, MAX_VOCAB_SIZE)
    if self._given:  # Tokenizers of different files must not share an asset.
      name += '-' + hashlib.sha256(os.fsencode(self._given)).hexdigest()[:8]
    assets = config.AssetsDir()
    self._asset = assets / (name + self._suffix) if assets else None
    self._loaded: _Vocabulary | None = None
    self._digest = ''

  def Learn(self, lines: Iterable[str]) -> bytes:
    """Returns the content of a vocabulary file for this text."""
    raise errors.ConfigError(f'{type(self).__name__} needs `{self._path_field}`.')

  def _Load(self, path: pathlib.Path) -> _Vocabulary:
    raise NotImplementedError

  def _Size(self, vocabulary: _Vocabulary) -> int:
    raise NotImplementedError

  def Fit(self, lines_fn: LinesFn, datadir: str = '') -> None:
    if _IsFile(self._asset) if self._asset else self._loaded is not None:
      return
    if self._given:
      beside_data = stores.Join(datadir, self._given)
      is_there = stores.IsFile if stores.IsUrl(beside_data) else _IsFile
      found = beside_data if is_there(beside_data) else self._given
      with stores.Local(found) as local:
        self._Adopt(path := pathlib.Path(local))
        content = path.read_bytes()
    elif hasattr(lines_fn, 'Learned'):  # An input's files, which the cache may know.
      content = lines_fn.Learned(self.Learn)
    else:
      content = self.Learn(lines_fn())
    with (
      tempfile.TemporaryDirectory() as scratch,
      fs.Publishing(self._asset or pathlib.Path(scratch, 'vocab')) as draft,
    ):
      draft.write_bytes(content)
      self._Adopt(draft)

  def _Adopt(self, path: pathlib.Path) -> _Vocabulary:
    if not _IsFile(path):
      raise errors.DataError(f'`{self._path_field}`: there is no file {path}.')
    try:
      self._digest = hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError as e:
      raise errors.CannotRead(path, e) from e
    self._loaded = self._Load(path)
    return self._loaded

  def _Available(self) -> _Vocabulary | None:
    if self._loaded is None:
      for path in (self._asset, self._given):
        if path and _IsFile(pathlib.Path(path)):
          return self._Adopt(pathlib.Path(path))
    return self._loaded

  @property
  def _vocabulary(self) -> _Vocabulary:
    if (vocabulary := self._Available()) is not None:
      return vocabulary
    if self._given:
      return self._Adopt(pathlib.Path(self._given))
    raise errors.ConfigError(
      f'{type(self).__name__} has no vocabulary yet. It is learned when training '
      f'starts: train first, call Fit, or name a file in `{self._path_field}`.'
    )

  @property
  def vocab_size(self) -> int:
    vocabulary = self._Available()
    return self.params.vocab_size if vocabulary is None else self._Size(vocabulary)

  def Digest(self) -> str:
    _ = self._vocabulary
    return self._digest


class NormalizingTokenizer(FileTokenizer[_Vocabulary]):
  """Learns from NFC text, and puts text into its vocabulary's normal form."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define(
      'normalize',
      True,
      'Whether text is put into Unicode NFC, or NFD if the vocabulary is decomposed.',
    )
    params_lib.Formerly(p, 'normalize', False)
    return p

  def _Pieces(self, vocabulary: _Vocabulary) -> Iterable[str]:
    raise NotImplementedError

  @functools.cached_property
  def _normal_form(self) -> Any:
    return self.params.normalize and ('NFD' if self._is_decomposed else 'NFC')

  def _ForLearning(self, lines: Iterable[str]) -> Iterable[str]:
    if not self.params.normalize:
      return lines
    return (unicodedata.normalize('NFC', line) for line in lines)

  def Normalize(self, text: str) -> str:
    if text.isascii() or not self.params.normalize:
      return text
    return unicodedata.normalize(self._normal_form, text)

  @functools.cached_property
  def _is_decomposed(self) -> bool:
    """Whether it has marks or jamo to compose, and no character that is composed."""
    characters = set(''.join(self._Pieces(self._vocabulary)))
    return all(unicodedata.is_normalized('NFD', c) for c in characters) and any(
      unicodedata.combining(c) or '\u1161' <= c <= '\u11c2' for c in characters
    )


def _IsFile(path: fs.PathLike) -> bool:
  """A file that may not be looked at must not pass for one that is missing."""
  try:
    return stat.S_ISREG(pathlib.Path(path).stat().st_mode)
  except (FileNotFoundError, NotADirectoryError):
    return False
  except OSError as e:
    raise errors.CannotRead(path, e) from e
