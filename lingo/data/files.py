"""File patterns, the files that they match, and digests of those files."""

import contextlib
import dataclasses
import hashlib
import os
import pathlib
import re
import time

from lingo import cache, errors, stores
from lingo.data import formats, tally
from lingo.data import patterns as patterns_lib
from lingo.data.formats import ReadOptions

_SMALL_FILE = 1 << 20
_MOST_FETCHED = 64, 256 << 20  # Files and bytes that are downloaded to be hashed.

Group = tuple[str, tuple[str, ...]]  # A type, and files that are read side by side.


@dataclasses.dataclass(frozen=True)
class FileSet:
  """Files that are read as one sequence of records.

  Attributes:
    root: What relative patterns are relative to.
    only: If set, the files that are read, of those that the patterns match.
    window: If set, the range of their records that is read; its end may be None.
    place: For `span` and `holdout` in a part of a set: how much goes before, of how much.
  """

  patterns: tuple[str, ...]
  options: ReadOptions = dataclasses.field(default_factory=ReadOptions)
  root: str = ''
  only: tuple[Group, ...] = ()
  window: tuple[int, int | None] | None = None
  place: tuple[int, int] | None = None

  @classmethod
  def Parse(cls, pattern: str, options: ReadOptions) -> 'FileSet':
    """Returns the files of one `glob` or `type:glob`."""
    file_type, glob = patterns_lib.SplitType(pattern)
    return cls((glob,), dataclasses.replace(options, file_type=file_type))

  def __str__(self) -> str:
    return ','.join(self.patterns)

  @property
  def file_type(self) -> str:
    """The type that was named, or else the one that the first pattern suggests.

    `Typed` has that of each file.
    """
    return self.options.file_type or self._Suggested(self.patterns[0]) or 'text'

  def _Suggested(self, pattern: str) -> str | None:
    if len(patterns_lib.Split(pattern, '|')) > 1:
      return 'parallel'
    return self._ByExtension(pattern)

  def _ByExtension(self, name: str) -> str | None:
    # Shards are named like `train.tfrecord-00001-of-00008`.
    suffix = patterns_lib.Ending(name).split('-')[0].rstrip('*?')
    is_unknown = self.options.legacy_reading and suffix == '.json'
    return None if is_unknown else formats.ByEnding(suffix)

  def Path(self, name: str) -> str:
    return stores.Join(self.root, name)

  def Match(self) -> list[tuple[str, ...]]:
    """Returns the names of the files, in groups that are read side by side."""
    return [group for _, group in self.Typed()]

  def Typed(self) -> list[Group]:
    """Returns each of `Match`'s groups after its type."""
    if self.only:
      return list(self.only)
    named = self.file_type if self.options.legacy_reading else self.options.file_type
    found: list[Group] = []
    for pattern in self.patterns:
      suggested = named or self._Suggested(pattern) or 'text'
      if suggested in ('parallel', 'idx'):
        found += ((suggested, group) for group in self._Groups(pattern))
      else:
        names = self._Glob(pattern)
        found += ((named or self._ByExtension(n) or suggested, (n,)) for n in names)
    return found

  def _Groups(self, pattern: str) -> list[tuple[str, ...]]:
    globs = [os.path.expanduser(p.strip()) for p in patterns_lib.Split(pattern, '|')]
    if len(globs) < 2:
      raise errors.DataError(
        f"{pattern!r}: parallel files are written 'train.en|train.de'."
      )
    sides = [self._Glob(p) for p in globs]
    if self.options.legacy_reading and len(set(map(len, sides))) == 1:
      return list(zip(*sides, strict=True))
    return patterns_lib.Pair(globs, sides)

  def _Glob(self, pattern: str) -> list[str]:
    pattern = os.path.expanduser(pattern.strip())
    checkpoint = self.options.file_type == 'arrays' and not pattern.endswith('.npz')
    index = '.index' if checkpoint else ''
    pattern = pattern.removesuffix(index) + index
    names = [pattern]
    if not stores.IsFile(self.Path(pattern)):  # Else its brackets are literal.
      names = stores.Glob(self.root, pattern)
    if names:
      return sorted(name.removesuffix(index) for name in names)
    folder, name = os.path.split(stores.Absolute(self.Path(pattern)))
    if stores.IsFolder(self.Path(pattern)):
      hint = f' That is a folder; for its files write {os.path.join(pattern, "*")!r}.'
    elif stores.IsFolder(folder):
      hint = errors.Suggest(name, stores.Children(folder))
    else:
      hint = ' There is no such folder.'
    raise errors.DataError(
      f'No file matches {name!r} in {folder}.{hint} Relative patterns start at '
      '--datadir.'
    )

  def Files(self) -> list[str]:
    """Returns the names of all files, with its index standing for a checkpoint."""
    return [
      f'{name}.index' if file_type == 'arrays' and not name.endswith('.npz') else name
      for file_type, group in self.Typed()
      for name in group
    ]

  def Digests(self, fresh: bool = False) -> dict[str, str]:
    """Returns a digest of each file by name: of its content, or of a store's version."""

    def Of(name: str) -> tuple[str, str]:
      if not stores.IsUrl(path := self.Path(name)):
        return name, Digest(path)
      return name, f'object {stores.StatOf(path, fresh).version}'

    return dict(tally.Each(Of, self.Files()))

  def Fingerprint(self) -> dict[str, str]:
    """`Digests`; but a small set in a store has those that it would have on a disk."""
    digests = self.Digests()
    urls = {k: self.Path(k) for k in digests if stores.IsUrl(self.Path(k))}
    size = sum(stores.StatOf(url).size for url in urls.values())
    if len(urls) <= _MOST_FETCHED[0] and size <= _MOST_FETCHED[1]:
      digests |= zip(urls, stores.Each(_ContentDigest, urls.values()), strict=True)
    return digests


def _ContentDigest(url: str) -> str:
  with stores.Open(url) as file:
    return hashlib.file_digest(file, 'sha256').hexdigest()


def Digest(path: str | os.PathLike, but_last: int = 0) -> str:
  """Returns a file's SHA-256, which is remembered while a large file is untouched."""
  try:
    with open(path, 'rb') as file:
      memo = _Memo(path, stat := os.fstat(file.fileno()), but_last)
      with contextlib.suppress(OSError):
        if memo and re.fullmatch('[0-9a-f]{64}', digest := memo.read_text('latin-1')):
          return digest
      summed = hashlib.sha256()
      for left in range(stat.st_size - but_last, 0, -_SMALL_FILE):
        summed.update(file.read(min(left, _SMALL_FILE)))
  except OSError as e:
    raise errors.CannotRead(path, e) from e
  if memo:
    with contextlib.suppress(OSError):
      memo.parent.mkdir(parents=True, exist_ok=True)
      memo.write_text(summed.hexdigest())
  return summed.hexdigest()


def _Memo(
  path: str | os.PathLike, stat: os.stat_result, but_last: int
) -> pathlib.Path | None:
  # A file that was just written could change again within one tick of the clock.
  if stat.st_size <= _SMALL_FILE or time.time() - stat.st_ctime <= 2:
    return None
  identity = (stat.st_ino, stat.st_size - but_last, stat.st_mtime_ns, stat.st_ctime_ns)
  name = repr((os.path.realpath(path), identity)).encode()
  return cache.Root() / 'digests' / hashlib.sha256(name).hexdigest()
