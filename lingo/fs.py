"""Paths, and writes that survive a crash."""

import contextlib
import glob
import os
import pathlib
import shutil
import tempfile
from collections.abc import Callable, Iterator

from lingo import errors

PathLike = str | os.PathLike[str]

_PARTIAL = '.partial-'


def LocalPath(path: PathLike, what: str) -> pathlib.Path:
  text = os.fspath(path)
  if not text or '://' in text:
    raise errors.ConfigError(
      f'{what} must be a local path, not {"a URL" if text else "empty"}.'
    )
  return pathlib.Path(os.path.abspath(os.path.expanduser(text)))


def IsOccupied(path: pathlib.Path) -> bool:
  """Whether there is a file at `path`, or a folder with anything in it."""
  return any(path.iterdir()) if path.is_dir() else path.exists()


def Flush(path: pathlib.Path) -> None:
  """Waits until a file, or a folder's list of names, is on the disk."""
  # Some network and FUSE file systems refuse this for a folder.
  with contextlib.suppress(*[OSError] * path.is_dir()):
    descriptor = os.open(path, os.O_RDONLY)
    try:
      os.fsync(descriptor)
    finally:
      os.close(descriptor)


@contextlib.contextmanager
def Publishing(
  path: PathLike, explain: Callable[[PathLike, OSError], Exception] = errors.CannotWrite
) -> Iterator[pathlib.Path]:
  """Yields a draft to write, which takes the place of `path` if the block succeeds.

  The draft may be a file, a folder, or the prefix of several files. Those appear in the
  order of their names, so a checkpoint's index commits it.

  Args:
    path: What to publish. A link is followed, and a file keeps its mode.
    explain: Makes the error for a failure to write.
  """
  final = pathlib.Path(os.path.realpath(path))
  try:
    if final.exists() and not (final.is_file() or final.is_dir()):
      raise OSError(0, 'it is not an ordinary file')
    final.parent.mkdir(parents=True, exist_ok=True)
    prefix = f'{_PARTIAL}{final.name[:100]}-'
    scratch = pathlib.Path(tempfile.mkdtemp(prefix=prefix, dir=final.parent))
  except OSError as e:
    raise explain(path, e) from None
  try:
    yield scratch / final.name
    for written in scratch.rglob('*'):
      Flush(written)
    for draft in sorted(scratch.iterdir()):
      _Replace(final.with_name(draft.name), draft)
      Flush(final.parent)
  except OSError as e:
    if e.filename and not str(e.filename).startswith(str(scratch)):
      raise  # The block has failed to read something.
    raise explain(path, e) from None
  finally:
    shutil.rmtree(scratch, ignore_errors=True)


def _Replace(final: pathlib.Path, draft: pathlib.Path) -> None:
  if final.is_file():
    with contextlib.suppress(OSError):
      shutil.copymode(final, draft)
  elif final.is_dir() and draft.is_dir():  # No call swaps two folders.
    final.rename(f'{draft}.replaced')
  draft.replace(final)


def Link(file: PathLike, to: PathLike) -> None:
  """Makes a hard link or, where the disk has none, a copy."""
  try:
    os.link(file, to)
  except OSError:
    shutil.copyfile(file, to)


def WriteText(path: PathLike, text: str) -> None:
  with Publishing(path) as draft:
    draft.write_text(text, encoding='utf-8', errors='backslashreplace')


def ScratchFolder(folder: pathlib.Path, name: str) -> pathlib.Path:
  """Names a place in `folder` that `RemoveDrafts` clears."""
  return folder / f'{_PARTIAL}{name}'


def RemoveDrafts(folder: pathlib.Path, name: str = '') -> None:
  """Clears what killed writers of `name`, or of anything, left. The caller has the lock."""
  for draft in folder.glob(f'{_PARTIAL}{glob.escape(name)}*'):
    shutil.rmtree(draft) if draft.is_dir() else draft.unlink()
