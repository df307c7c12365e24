"""Where vocabularies and statistics are kept.

The folder is ambient rather than a field, so that no config holds the path of its own
run directory, and the directory can be moved.
"""

import contextlib
import contextvars
import os
import pathlib
from collections.abc import Iterator

_FOLDER: contextvars.ContextVar[pathlib.Path | None] = contextvars.ContextVar(
  'assets', default=None
)


def AssetsDir() -> pathlib.Path | None:
  """The `assets` folder of the run or export that is being opened, if there is one."""
  return _FOLDER.get()


@contextlib.contextmanager
def UseAssets(folder: str | os.PathLike[str] | None) -> Iterator[None]:
  token = _FOLDER.set(None if folder is None else pathlib.Path(folder).absolute())
  try:
    yield
  finally:
    _FOLDER.reset(token)
