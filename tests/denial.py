"""Real permission errors, for root too."""

import contextlib
import os
import pathlib
import tempfile

_NOBODY = 65534


@contextlib.contextmanager
def OpenFolder():
  """A temporary folder that any user can enter, unlike `tmp_path`."""
  with tempfile.TemporaryDirectory() as folder:
    os.chmod(folder, 0o755)
    yield pathlib.Path(folder)


@contextlib.contextmanager
def Denied(path):
  """Makes `path` unreadable. Root acts as another user meanwhile, so import first."""
  mode, user = path.stat().st_mode, os.geteuid()
  path.chmod(0)
  os.seteuid(user or _NOBODY)
  try:
    yield
  finally:
    os.seteuid(user)
    path.chmod(mode)
