"""File patterns, the files that they match, and digests of those files."""

import contextlib
import dataclasses
import glob
import hashlib
import os
import pathlib
import re
import time

from lingo import cache, errors
from lingo.data import patterns as patterns_lib
from lingo.data import tally

_BY_EXTENSION = {
  '.txt': 'text',
  '.csv': 'csv',
  '.tsv': 'tsv',
  '.json': 'jsonl',
  '.jsonl': 'jsonl',
  '.ndjson': 'jsonl',
  '.tfrecord': 'tfrecord',
  '.tfrecords': 'tfrecord',
  '.npz': 'arrays',
}
_SMALL_FILE = 1 << 20


@dataclasses.dataclass(frozen=True)
class ReadOptions:
  """How files become records. The fields are those of a file source's `Params`."""

  file_type: str = ''
  encoding: str = 'utf-8'
  columns: tuple[str, ...] = ()
  has_header: bool | None = True
  span: tuple[float, float] = (0.0, 1.0)
  holdout: float = 0.0
  read_holdout: bool = False
  holdout_in_runs: bool | None = None
  legacy_reading: bool = False


@dataclasses.dataclass(frozen=True)
class FileSet:
  """Files that are read as one sequence of records."""

  patterns: tuple[str, ...]
  options: ReadOptions = ReadOptions()
  root: str = ''  # What relative patterns are relative to.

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
    suffix = pathlib.PurePath(name.lower().removesuffix('.gz')).suffix
    # Shards are named like `train.tfrecord-00001-of-00008`.
    suffix = suffix.split('-')[0].rstrip('*?')
    is_unknown = self.options.legacy_reading and suffix == '.json'
    return None if is_unknown else _BY_EXTENSION.get(suffix)

  def Path(self, name: str) -> str:
    return os.path.join(os.path.expanduser(self.root), os.path.expanduser(name))

  def Match(self) -> list[tuple[str, ...]]:
    """Returns the names of the files, in groups that are read side by side."""
    return [group for _, group in self.Typed()]

  def Typed(self) -> list[tuple[str, tuple[str, ...]]]:
    """Returns each of `Match`'s groups after its type."""
    named = self.file_type if self.options.legacy_reading else self.options.file_type
    found: list[tuple[str, tuple[str, ...]]] = []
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
    if '://' in pattern:
      raise errors.DataError(f'{pattern}: lingo reads local files only. Copy it here.')
    pattern = os.path.expanduser(pattern.strip())
    checkpoint = self.options.file_type == 'arrays' and not pattern.endswith('.npz')
    index = '.index' if checkpoint else ''
    pattern = pattern.removesuffix(index) + index
    names = [pattern]
    if not os.path.isfile(self.Path(pattern)):  # Else its brackets are literal.
      names = glob.glob(pattern, root_dir=self.Path('') or None, recursive=True)
    if names := [name for name in names if os.path.isfile(self.Path(name))]:
      return sorted(name.removesuffix(index) for name in names)
    folder, name = os.path.split(os.path.abspath(self.Path(pattern)))
    if os.path.isdir(self.Path(pattern)):
      hint = f' That is a folder; for its files write {os.path.join(pattern, "*")!r}.'
    elif os.path.isdir(folder):
      hint = errors.Suggest(name, ListFolder(folder))
    else:
      hint = ' There is no such folder.'
    raise errors.DataError(
      f'No file matches {name!r} in {folder}.{hint} Relative patterns start at '
      '--datadir.'
    )

  def Digests(self) -> dict[str, str]:
    """Returns a digest of each file's content, by name."""
    names = [name for group in self.Match() for name in group]
    if (
      self.options.file_type == 'arrays'
    ):  # A checkpoint's index holds its data's checksums.
      names = [name if name.endswith('.npz') else f'{name}.index' for name in names]
    return dict(tally.Each(lambda name: (name, Digest(self.Path(name))), names))


def ListFolder(folder: str) -> list[str]:
  """Returns the sorted names in a folder, and none if there is no such folder."""
  try:
    names = sorted(os.listdir(folder))
    os.stat(
      os.path.join(folder, '.')
    )  # Names can be listed where files cannot be seen.
  except (FileNotFoundError, NotADirectoryError):
    return []
  except OSError as e:
    raise errors.DataError(f'{folder}: cannot be read ({e.strerror}).') from e
  return names


def CacheDir(name: str) -> pathlib.Path:
  """Returns a folder of the cache, creating it."""
  folder = cache.Root() / name
  try:
    folder.mkdir(parents=True, exist_ok=True)
  except OSError as e:
    raise CacheError(folder, e) from e
  return folder


def CacheError(folder: object, cause: OSError) -> errors.UserError:
  return errors.UserError(
    f'Cannot write to the cache {folder} ({cause.strerror}). Set LINGO_CACHE to a '
    'folder that has room.'
  )


def Digest(path: str | os.PathLike) -> str:
  """Returns a file's SHA-256, which is remembered while a large file is untouched."""
  try:
    with open(path, 'rb') as file:
      memo = _Memo(path, os.fstat(file.fileno()))
      with contextlib.suppress(OSError):
        if memo and re.fullmatch('[0-9a-f]{64}', digest := memo.read_text('latin-1')):
          return digest
      digest = hashlib.file_digest(file, 'sha256').hexdigest()
  except OSError as e:
    raise errors.DataError(f'{path}: cannot be read ({e.strerror}).') from e
  if memo:
    with contextlib.suppress(OSError):
      memo.parent.mkdir(parents=True, exist_ok=True)
      memo.write_text(digest)
  return digest


def _Memo(path: str | os.PathLike, stat: os.stat_result) -> pathlib.Path | None:
  # A file that was just written could change again within one tick of the clock.
  if stat.st_size <= _SMALL_FILE or time.time() - stat.st_ctime <= 2:
    return None
  identity = (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
  name = repr((os.path.realpath(path), identity)).encode()
  return cache.Root() / 'digests' / hashlib.sha256(name).hexdigest()
