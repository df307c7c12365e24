"""File patterns, the files that they match, and digests of those files."""

import contextlib
import dataclasses
import glob
import hashlib
import os
import pathlib
import time

from lingo import cache, errors

FILE_TYPES = (
  'text',
  'parallel',
  'csv',
  'tsv',
  'jsonl',
  'tfrecord',
  'arrays',
  'idx',
  'bytes',
)
_BY_EXTENSION = {
  '.csv': 'csv',
  '.tsv': 'tsv',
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


@dataclasses.dataclass(frozen=True)
class FileSet:
  """Files that are read as one sequence of records."""

  patterns: tuple[str, ...]
  options: ReadOptions = ReadOptions()
  root: str = ''  # What relative patterns are relative to.

  @classmethod
  def Parse(cls, pattern: str, options: ReadOptions) -> 'FileSet':
    """Returns the files of one `glob` or `type:glob`."""
    file_type, glob = SplitType(pattern)
    return cls((glob,), dataclasses.replace(options, file_type=file_type))

  def __str__(self) -> str:
    return ','.join(self.patterns)

  @property
  def file_type(self) -> str:
    """The type that was named, or else the one that the first pattern suggests."""
    if self.options.file_type:
      return self.options.file_type
    if '|' in self.patterns[0]:
      return 'parallel'
    suffixes = pathlib.PurePath(self.patterns[0].lower().removesuffix('.gz')).suffix
    # Shards are named like `train.tfrecord-00001-of-00008`.
    return _BY_EXTENSION.get(suffixes.split('-')[0].rstrip('*?'), 'text')

  def Path(self, name: str) -> str:
    return os.path.join(os.path.expanduser(self.root), os.path.expanduser(name))

  def Match(self) -> list[tuple[str, ...]]:
    """Returns the names of the files, in groups that are read side by side."""
    groups: list[tuple[str, ...]] = []
    for pattern in self.patterns:
      parallel = self.file_type in ('parallel', 'idx')
      sides = [self._Glob(p) for p in (pattern.split('|') if parallel else [pattern])]
      if parallel and (len(sides) < 2 or len(set(map(len, sides))) > 1):
        raise errors.DataError(
          f"{pattern!r}: parallel files are written 'train.en|train.de', and each side "
          f'must match as many files; these match {[len(side) for side in sides]}.'
        )
      groups += zip(*sides, strict=True)
    return groups

  def _Glob(self, pattern: str) -> list[str]:
    if '://' in pattern:
      raise errors.DataError(f'{pattern}: lingo reads local files only. Copy it here.')
    pattern = os.path.expanduser(pattern.strip())
    checkpoint = self.file_type == 'arrays' and not pattern.endswith('.npz')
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
      hint = errors.Suggest(name, os.listdir(folder))
    else:
      hint = ' There is no such folder.'
    raise errors.DataError(
      f'No file matches {name!r} in {folder}.{hint} Relative patterns start at '
      '--datadir.'
    )

  def Digests(self) -> dict[str, str]:
    """Returns a digest of each file's content, by name."""
    names = [name for group in self.Match() for name in group]
    if self.file_type == 'arrays':  # A checkpoint's index holds its data's checksums.
      names = [name if name.endswith('.npz') else f'{name}.index' for name in names]
    return {name: _Digest(self.Path(name)) for name in names}


def SplitType(pattern: str) -> tuple[str, str]:
  """Splits Lingvo's `type:glob`. The type is '' when there is none."""
  file_type, colon, rest = pattern.partition(':')
  return (file_type, rest) if colon and file_type in FILE_TYPES else ('', pattern)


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


def _Digest(path: str) -> str:
  """Returns a file's SHA-256, which is remembered while a large file is untouched."""
  stat = os.stat(path)
  memo = None
  # A file that was just written could change again within one tick of the clock.
  if stat.st_size > _SMALL_FILE and time.time() - stat.st_ctime > 2:
    identity = (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    name = repr((os.path.realpath(path), identity)).encode()
    memo = CacheDir('digests') / hashlib.sha256(name).hexdigest()
    if memo.exists() and len(digest := memo.read_text('latin-1')) == 64:
      return digest
  try:
    with open(path, 'rb') as file:
      digest = hashlib.file_digest(file, 'sha256').hexdigest()
  except OSError as e:
    raise errors.DataError(f'{path}: cannot be read ({e.strerror}).') from e
  if memo:
    with contextlib.suppress(OSError):
      memo.write_text(digest)
  return digest
