"""Files at a local path or, through fsspec, at a URL such as `s3://bucket/name`.

fsspec's own `exists`, `glob` and `find` take a failing store for an empty one, so all
here is built on `info` and `ls`.
"""

import contextlib
import fnmatch
import glob
import hashlib
import io
import logging
import os
import pathlib
import re
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import Any, NamedTuple, TypeVar

import filelock

from lingo import errors, eviction, fs

UNFINISHED = '.lingo-unfinished'  # Says that what lies beside it may be replaced.
_PROCESS = os.urandom(8).hex()
_URL = re.compile(r'[a-zA-Z][\w+.-]*(::[\w+.-]+)*://')
# A secret key can have slashes, and a token can stand in the place of a user's name.
_SECRET = re.compile(
  r'://[^/@:\[]*:(?!\d+/).*@|https?://[^/]*@|\?[^/]*=', re.IGNORECASE
)
_VERSIONS = 'ETag', 'etag', 'md5Hash', 'sha', 'mtime', 'last_modified', 'created'
_PAUSES = 0.25, 1, 4, 10  # Between attempts, each of which a library may repeat too.
_PATIENCE_SECONDS = 30
_THREADS = 8
_SMALL = 1 << 20  # Bytes that are read each time, and not kept.

_Item = TypeVar('_Item')
_Result = TypeVar('_Result')

_log = logging.getLogger(__name__)


class StoreError(errors.RunError):
  """A store that has failed again and again."""


class Stat(NamedTuple):
  size: int
  version: str  # It changes with the content.


_seen: dict[str, Stat] = {}  # What listings have said, which spares a request each.
_kept: dict[pathlib.Path, eviction.Hold] = {}


def IsUrl(path: fs.PathLike) -> bool:
  """It refuses one that holds a secret, since paths are stored and printed."""
  if not (scheme := _URL.match(text := os.fspath(path))):
    return False
  if _SECRET.search(text):
    raise errors.ConfigError(
      f'This {scheme[0]} URL has a password or a query, and lingo stores and prints its '
      "paths. Put credentials where the store's own library looks for them."
    )
  return True


def RefuseSecrets(text: str) -> None:
  """Looks at each URL in it, such as in a list of patterns."""
  for url in re.findall(r'(?:\w+://)[^\s,|"]*', text):
    IsUrl(url)


def Absolute(path: fs.PathLike) -> str:
  return os.fspath(path).rstrip('/') if IsUrl(path) else os.path.abspath(path)


def Join(folder: str, name: str) -> str:
  name = os.path.expanduser(name)
  return name if IsUrl(name) else os.path.join(os.path.expanduser(folder), name)


def Each(fn: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
  """Like `map`, with several requests in flight."""
  with futures.ThreadPoolExecutor(_THREADS, 'lingo-store') as pool:
    return list(pool.map(fn, items))


def Call(url: str, fn: Callable[[Any, str], _Result]) -> _Result:
  """Returns `fn(file system, path)`, and tries again after a failure.

  Raises:
    FileNotFoundError, FileExistsError: as the store says.
  """
  fsspec = errors.ImportExtra('fsspec', 'stores')
  deadline, pauses = time.monotonic() + _PATIENCE_SECONDS, iter(_PAUSES)
  try:
    system, path = fsspec.url_to_fs(url, use_listings_cache=False)
  except (ImportError, ValueError) as e:
    raise errors.ConfigError(f'Cannot open {url}: {e}') from None
  while True:
    try:
      system.invalidate_cache()
      return fn(system, path)
    except (FileNotFoundError, FileExistsError, NotADirectoryError):
      raise
    except Exception as e:  # Each library has its own.
      cause = str(e).strip().partition('\n')[0].rstrip('.') or type(e).__name__
      if getattr(e, 'errno', None) in errors.DISK_FULL:
        raise
      if isinstance(e, PermissionError) or 'Credential' in type(e).__name__:
        raise errors.DataError(
          f'{url}: access is refused ({cause}). Credentials come from where the '
          "store's own library looks for them."
        ) from None
      if (pause := next(pauses, None)) is None or time.monotonic() > deadline:
        raise StoreError(f'{url}: the store keeps failing ({cause}).') from None
      _log.info(f'{url}: {cause}. Trying again.')
      time.sleep(pause)


def _Remember(url: str, info: dict[str, Any]) -> Stat:
  version = next((str(info[key]) for key in _VERSIONS if info.get(key)), '')
  # A store that tells no version could have changed the file since the last process.
  size = info.get('size') or 0
  _seen[url] = Stat(size, f'{size} {version or _PROCESS}')
  return _seen[url]


def _Kind(url: str) -> str:
  try:
    info = Call(url, lambda system, path: system.info(path))
  except (FileNotFoundError, NotADirectoryError):
    return ''
  if info['type'] == 'file':
    _Remember(url, info)
  return info['type']


def IsFile(path: fs.PathLike) -> bool:
  return _Kind(str(path)) == 'file' if IsUrl(path) else os.path.isfile(path)


def IsFolder(path: fs.PathLike) -> bool:
  return _Kind(str(path)) == 'directory' if IsUrl(path) else os.path.isdir(path)


def Exists(path: fs.PathLike) -> bool:
  return bool(_Kind(str(path))) if IsUrl(path) else os.path.exists(path)


def StatOf(path: str, fresh: bool = False) -> Stat:
  if not IsUrl(path):
    stat = os.stat(path)
    return Stat(stat.st_size, f'{stat.st_size} {stat.st_mtime_ns}')
  if (fresh or path not in _seen) and not IsFile(path):
    raise FileNotFoundError(2, 'No such file', path)
  return _seen[path]


def Children(folder: str) -> dict[str, bool]:
  """Returns the sorted names in a folder, if there is one, and whether each is a folder."""
  try:
    if not IsUrl(folder):
      os.stat(
        os.path.join(folder, '.')
      )  # Names can be listed where files cannot be seen.
      return {
        x: os.path.isdir(os.path.join(folder, x)) for x in sorted(os.listdir(folder))
      }
    own, listed = Call(folder, lambda system, at: (at, system.ls(at, detail=True)))
  except (FileNotFoundError, NotADirectoryError):
    return {}
  except OSError as e:
    raise errors.CannotRead(folder, e) from e
  found = {}
  for info in listed:
    name = (whole := info['name'].rstrip('/')).rpartition('/')[2]
    if whole != own.rstrip('/') and name not in ('', '.', '..'):
      found[name] = info['type'] == 'directory'
      if not found[name]:
        _Remember(os.path.join(folder, name), info)
  return dict(sorted(found.items()))


def Walk(folder: str) -> list[str]:
  """Returns the names of all files in a folder, at any depth."""
  names = []
  for name, is_folder in Children(folder).items():
    inner = Walk(os.path.join(folder, name)) if is_folder else []
    names += [f'{name}/{x}' for x in inner] if is_folder else [name]
  return names


def Glob(root: str, pattern: str) -> list[str]:
  """Returns the files that a pattern matches, relative to `root` if the pattern is."""
  whole = Join(root, pattern)
  if not IsUrl(whole):
    names = glob.glob(pattern, root_dir=Join(root, '') or None, recursive=True)
    return [name for name in names if os.path.isfile(Join(root, name))]
  base = '' if IsUrl(pattern) else os.path.join(root, '')
  parts = pattern.split('/')
  fixed = next((i for i, x in enumerate(parts) if glob.has_magic(x)), len(parts) - 1)
  start = base + ''.join(f'{part}/' for part in parts[:fixed])
  return [
    url.removeprefix(base) for url in dict.fromkeys(_Matches(start, parts[fixed:]))
  ]


def _Matches(folder: str, parts: list[str]) -> Iterator[str]:
  first, *rest = parts
  if first == '**':
    yield from _Matches(folder, rest or ['*'])
  for name, is_folder in Children(folder).items():
    if name.startswith('.') and not first.startswith('.'):
      continue
    if first == '**' and is_folder:
      yield from _Matches(f'{folder}{name}/', parts)
    elif first != '**' and is_folder == bool(rest) and fnmatch.fnmatchcase(name, first):
      yield from _Matches(f'{folder}{name}/', rest) if rest else [folder + name]


def Read(path: str) -> bytes:
  if IsUrl(path):
    return Call(path, lambda system, at: system.cat_file(at))
  return pathlib.Path(path).read_bytes()


def Download(url: str, to: pathlib.Path) -> None:
  """The file appears whole or not at all."""

  def Get(system: Any, path: str) -> None:
    size = system.info(path).get('size')
    system.get_file(path, str(draft))
    if size not in (None, draft.stat().st_size):
      raise OSError('the reply was cut short')

  with fs.Publishing(to) as draft:
    Call(url, Get)


def Upload(file: pathlib.Path, url: str) -> None:
  _Write(url, lambda system, path: system.put_file(str(file), path))


def Copy(url: str, to: str) -> None:
  """Both are in one store."""
  source = Call(url, lambda _, path: path)
  _Write(to, lambda system, path: system.cp_file(source, path))


def Write(url: str, content: bytes, only_if_new: bool = False) -> None:
  mode = 'create' if only_if_new else 'overwrite'
  _Write(url, lambda system, path: system.pipe_file(path, content, mode=mode))


def _Write(url: str, write: Callable[[Any, str], None]) -> None:
  def Attempt(system: Any, path: str) -> None:
    if not hasattr(system, 'split_path'):  # It has real folders, and no buckets.
      system.makedirs(path.rpartition('/')[0], exist_ok=True)
    write(system, path)

  try:
    Call(url, Attempt)
  except (FileNotFoundError, NotADirectoryError) as e:
    raise errors.UserError(
      f'Cannot write {url}: {e}. Is there such a bucket?'
    ) from None


def Remove(url: str) -> None:
  with contextlib.suppress(FileNotFoundError):
    Call(url, lambda system, path: system.rm_file(path))


def _Copy(folder: str, names: list[str]) -> tuple[pathlib.Path, eviction.Hold]:
  """Returns a folder of the cache that has these files as they are now."""
  urls = {name: os.path.join(folder, name) for name in names}
  versions = repr([(url, StatOf(url).version) for url in urls.values()])
  key = hashlib.sha256(versions.encode()).hexdigest()[:32]
  copy = eviction.Folder('downloads-v1') / key
  hold = eviction.Hold(f'downloads from {folder}', [copy])
  with filelock.FileLock(eviction.Folder(f'downloads-v1/{key}') / '.lock'):
    if missing := [name for name in names if not (copy / name).exists()]:
      fs.RemoveDrafts(copy)
      Each(lambda name: Download(urls[name], copy / name), missing)
      eviction.Trim()
  return copy, hold


@contextlib.contextmanager
def Local(path: fs.PathLike) -> Iterator[str]:
  """Yields the path itself, or that of a copy in the cache."""
  if not IsUrl(path):
    yield os.fspath(path)
    return
  folder, _, name = str(path).rpartition('/')
  copy, hold = _Copy(folder, [name])
  with contextlib.closing(hold):
    yield str(copy / name)


@contextlib.contextmanager
def Open(path: fs.PathLike) -> Iterator[io.BufferedReader]:
  if IsUrl(path) and 0 < StatOf(str(path)).size <= _SMALL:
    yield io.BufferedReader(io.BytesIO(Read(str(path))))
    return
  with Local(path) as local, open(local, 'rb') as file:
    yield file


def Fetched(folder: str, names: list[str] | None = None) -> pathlib.Path:
  """Returns a copy of these files of a folder, or of all, that lasts as this process does."""
  copy, hold = _Copy(folder, Walk(folder) if names is None else names)
  _kept[copy] = hold
  return copy


def Target(out: fs.PathLike, last: str) -> Any:
  """Returns the path or URL for an export, which replaces only an earlier one."""
  target = Absolute(out) if IsUrl(out) else fs.LocalPath(out, 'The export folder')
  names = Children(str(target))
  # A run has that mark too, until its first upload is over.
  is_export = last in names or (UNFINISHED in names and 'run.json' not in names)
  if (names or IsFile(target)) and not is_export:
    raise errors.ConfigError(
      f'{target} exists and is not an export. Choose another --out.'
    )
  return target


@contextlib.contextmanager
def Publishing(target: fs.PathLike, last: str = '') -> Iterator[pathlib.Path]:
  """Like `fs.Publishing`, for a file, or a folder that its file `last` makes whole."""
  if not IsUrl(target):
    with fs.Publishing(target) as draft:
      yield draft
    return
  url = Absolute(target)
  with tempfile.TemporaryDirectory(prefix='lingo-') as scratch:
    yield (draft := pathlib.Path(scratch, 'draft'))
    if draft.is_file():
      Upload(draft, url)
      return
    names = set(Walk(str(draft)))
    Write(f'{url}/{UNFINISHED}', b'')
    Remove(f'{url}/{last}')
    Each(lambda x: Remove(f'{url}/{x}'), set(Walk(url)) - names - {UNFINISHED})
    Each(lambda x: Upload(draft / x, f'{url}/{x}'), names - {last})
    Upload(draft / last, f'{url}/{last}')
    Remove(f'{url}/{UNFINISHED}')


def WithPrefix(prefix: str) -> str:
  """Returns a local prefix for the files `prefix.*`, such as those of a checkpoint."""
  if not IsUrl(prefix):
    return prefix
  folder, _, stem = prefix.rpartition('/')
  names = [name for name in Children(folder) if name.startswith(f'{stem}.')]
  if not names:
    raise errors.DataError(f'There is nothing at {prefix}.')
  return str(Fetched(folder, names) / stem)
