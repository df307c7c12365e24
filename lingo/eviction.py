"""Keeps the cache within its limit, and away from what live processes use.

A process that uses items of the cache lists them in a file under `uses`, and shares a
lock on that file. The file stays, to say what the items are and when they last served.
"""

import contextlib
import dataclasses
import fcntl
import hashlib
import json
import logging
import os
import pathlib
import shutil
import time
import weakref
from collections.abc import Callable, Iterable, Iterator

from lingo import cache, errors, machine

_LIMIT, _USUAL_LIMIT = 'LINGO_CACHE_LIMIT', '50GiB'
_USES = 'uses-v1'
ONLY_COPY = 'only-copy'  # An item that has this file cannot be made again.
_HEX = '[0-9a-f]' * 16 + '*'
# Nothing else in the folder is lingo's to delete.
_KINDS = {
  f'examples-v[0-9]/{_HEX}': 'converted examples of no known data set',
  f'downloads-v1/{_HEX}': 'downloads',
  f'working-copies-v1/{_HEX}': 'working copies of runs',
  f'compiled/{_HEX}/*': 'compiled steps',
  f'digests/{_HEX}': 'digests of files',
  f'python-docs-{_HEX}': "the demo's text",
}
_SECONDS_BETWEEN_TRIMS = 10

_log = logging.getLogger(__name__)
_next_trim, _has_warned = 0.0, False


@dataclasses.dataclass
class Entry:
  """Items that served together. One that several data sets share counts for the latest."""

  what: str
  last_used: float = 0.0
  in_use: bool = False
  size: int = 0
  paths: list[pathlib.Path] = dataclasses.field(default_factory=list)

  @property
  def is_only_copy(self) -> bool:
    return any(os.path.exists(path / ONLY_COPY) for path in self.paths)


class Hold:
  """Keeps items, made or yet to be made, until it is closed or collected."""

  def __init__(self, what: str, items: Iterable[pathlib.Path]) -> None:
    names = [str(item.relative_to(cache.Root())) for item in items]
    content = json.dumps({'what': what, 'items': names}).encode()
    stack = contextlib.ExitStack()
    self.close = weakref.finalize(self, stack.close)
    with contextlib.suppress(OSError), _Locked(fcntl.LOCK_SH) as folder:
      path = folder / hashlib.sha256(content).hexdigest()[:32]
      path.touch()
      file = stack.enter_context(path.open('r+b', buffering=0))
      fcntl.flock(file, fcntl.LOCK_SH)
      file.write(content)
      stack.callback(_Touch, path)


def _Touch(path: pathlib.Path) -> None:
  with contextlib.suppress(OSError):
    os.utime(path)


@contextlib.contextmanager
def _Locked(mode: int) -> Iterator[pathlib.Path]:
  """No hold begins while entries are being listed or deleted."""
  (folder := cache.Root() / _USES).mkdir(parents=True, exist_ok=True)
  with (folder / '.lock').open('a+') as file:
    fcntl.flock(file, mode)
    yield folder


def Limit() -> int:
  return machine.ParseBytes(os.environ.get(_LIMIT) or _USUAL_LIMIT, _LIMIT)


def List() -> list[Entry]:
  """Returns the entries, those in use first and then the latest."""
  with _Locked(fcntl.LOCK_EX) as uses:
    return _Entries(uses)


def Prune(
  most_bytes: int, chosen: Callable[[Entry], bool] = lambda x: not x.is_only_copy
) -> tuple[list[Entry], int]:
  """Deletes idle entries, oldest first, to fit. Returns them, and the size of the rest."""
  deleted = []
  with _Locked(fcntl.LOCK_EX) as uses:
    entries = _Entries(uses)
    size = sum(entry.size for entry in entries)
    for entry in reversed(entries):
      if size > most_bytes and not entry.in_use and chosen(entry):
        for path in entry.paths:
          shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        deleted.append(entry)
        size -= entry.size
  return deleted, size


def Trim(now: bool = False) -> None:
  """Call it after adding to the cache. Unless `now`, it acts only once in a while."""
  global _next_trim, _has_warned
  if not now and time.monotonic() < _next_trim:
    return
  with contextlib.suppress(OSError):
    _, size = Prune(limit := Limit())
    if size > limit and not _has_warned:
      _has_warned = True
      _log.warning(
        f'Live runs use {machine.ShowBytes(size)} of the cache {cache.Root()}, which is '
        f'past its limit of {machine.ShowBytes(limit)}. To keep that for the next run, '
        f'raise {_LIMIT}.'
      )
  _next_trim = time.monotonic() + _SECONDS_BETWEEN_TRIMS


def _Entries(uses: pathlib.Path) -> list[Entry]:
  root = cache.Root()
  found = {
    str(path.relative_to(root)): kind
    for pattern, kind in _KINDS.items()
    for path in root.glob(pattern)
  }
  entries: dict[tuple[str, bool], Entry] = {}

  def Add(name: str, what: str, in_use: bool, last_used: float | None) -> None:
    entry = entries.setdefault((what, in_use), Entry(what, in_use=in_use))
    entry.paths.append(path := root / name)
    for file in [path, *path.rglob('*')]:
      with contextlib.suppress(FileNotFoundError):  # A draft, since published.
        stat = file.stat()
        entry.size += stat.st_size * file.is_file()
        entry.last_used = max(entry.last_used, last_used or stat.st_mtime)

  for in_use, last_used, file in sorted(map(_Use, uses.glob(_HEX)), reverse=True):
    names = []
    with contextlib.suppress(ValueError, LookupError, TypeError):
      use = json.loads(file.read_bytes())
      names = [name for name in use['items'] if found.pop(name, None)]
      for name in names:
        Add(name, str(use['what']), in_use, last_used)
    if not (names or in_use):
      file.unlink()
  for name, kind in found.items():
    Add(name, kind, False, None)
  return sorted(entries.values(), key=lambda x: (x.in_use, x.last_used), reverse=True)


def _Use(path: pathlib.Path) -> tuple[bool, float, pathlib.Path]:
  """Returns whether a process holds it, and when one last did."""
  with path.open('r+b') as file:
    try:
      fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
      return True, time.time(), path
  return False, path.stat().st_mtime, path


def Folder(name: str) -> pathlib.Path:
  """Returns a folder of the cache, creating it."""
  folder = cache.Root() / name
  try:
    folder.mkdir(parents=True, exist_ok=True)
  except OSError as e:
    raise CannotWrite(folder, e) from e
  return folder


def CannotWrite(folder: object, cause: OSError) -> errors.UserError:
  return errors.UserError(
    f'Cannot write to the cache {folder} ({cause.strerror}). Set LINGO_CACHE to a '
    'folder that has room, or make some with `lingo cache prune`.'
  )
