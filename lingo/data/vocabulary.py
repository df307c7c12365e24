"""The text of an input's files, for a tokenizer to learn from."""

import contextlib
import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from lingo import errors, eviction, fs, stores, text
from lingo.data import conversion, files, order, records, tables, tally

_LEAST_FILES, _LEAST_CHARACTERS = 8, 128 << 20  # Of a set that is not read whole.
_WORTH_KEEPING = 1 << 18  # Bytes of text.


def Fit(source: Any) -> None:
  """Gives the tokenizer of a `RecordInput` its vocabulary."""
  with tally.Collecting() as counted:
    source.tokenizer.Fit(_Text(source, counted), str(source.params.datadir or ''))


class _Text:
  def __init__(self, source: Any, counted: tally.Tally) -> None:
    self._source, self._counted = source, counted

  def __call__(self) -> Iterator[str]:
    counted = self._counted
    for part in self._source.parts:
      counted.losses.clear()
      texts = self._Of(part)
      if (first := next(filter(str.strip, texts), None)) is not None:
        yield from itertools.chain([first], texts)
      elif not counted.has_faults:
        lost = counted.Describe(blanks=False)
        tally.Fault(
          ','.join(map(part.Path, part.patterns))
          + (f' gives no text: {lost}.' if lost else ' is empty: it holds no text.')
        )
    counted.RaiseFaults()  # Before a vocabulary is learned from a part of the text.

  def _Of(self, part: files.FileSet) -> Iterator[str]:
    units, size = [part], 0
    if (
      self._source._StartsEarly(part)
      and len(found := records.Units(part)) > _LEAST_FILES
    ):
      units = [found[i] for i in order.Permutation(len(found), 0)]
    for count, unit in enumerate(units, 1):
      for record in self._source._Records(unit):
        try:
          for line in self._source._Texts(record):
            size += len(line)
            yield line
        except errors.ConfigError:
          raise
        except ValueError as e:
          tally.Fault(f'{part.Path(record.file)}:{record.line}: {e}')
      if count >= _LEAST_FILES and size >= _LEAST_CHARACTERS:
        return

  def Learned(self, learn: Callable[[Iterable[str]], bytes]) -> bytes:
    """Returns `learn` of this text, from the cache if it has been there before."""
    if not (key := self._Key()):
      return learn(self())
    path = eviction.Folder(tables.FOLDER) / key / 'vocabulary'
    with contextlib.closing(eviction.Hold('learned vocabularies', [path.parent])):
      with contextlib.suppress(OSError):
        kept = path.read_bytes()
        if hashlib.sha256(kept[32:]).digest() == kept[:32]:
          return kept[32:]
      content = learn(self())
      with fs.Publishing(path, eviction.CannotWrite) as draft:
        draft.write_bytes(hashlib.sha256(content).digest() + content)
    return content

  def _Key(self) -> str:
    """Only lingo's own tokenizers are known to learn from nothing but text and fields."""
    source = self._source
    kinds = text.WpmTokenizer, text.SentencePieceTokenizer, text.CharTokenizer
    with contextlib.suppress(errors.UserError, OSError), tally.Ignoring():
      paths = [part.Path(name) for part in source.parts for name in part.Files()]
      size = sum(stores.StatOf(path).size for path in paths)
      if type(source.tokenizer) in kinds and size >= _WORTH_KEEPING:
        described = [
          conversion.Key(x, x.Digests(), source._FilesKey(x), source._StartsEarly(x))
          for x in source.parts
        ]
        code = conversion.CodeDigest(type(source), type(source.tokenizer))
        return conversion.Digest(
          [code, source._settings, source._CacheKey(), described]
        )
    return ''
