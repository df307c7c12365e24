"""Whether goldens are being checked or rewritten, and how one is rewritten."""

import os
import pathlib
import shutil

from absl import flags

from lingo import errors

HELP = 'Rewrites the golden values that are missing or differ. Refused in CI.'
HINT = 'If that is intended, run again with --update_goldens and review the diff.'

# pytest's plugin sets this flag too.
if 'update_goldens' not in flags.FLAGS:
  flags.DEFINE_bool('update_goldens', False, HELP)


def RefuseInCi() -> None:
  if os.environ.get('CI', '').lower() not in ('', '0', 'false', 'no'):
    raise errors.UserError(
      'Goldens are not updated in CI (the variable CI is set), where nobody would review '
      'the change. Update them on your own machine, and commit them.'
    )


def IsUpdating() -> bool:
  if updating := bool(flags.FLAGS['update_goldens'].value):
    RefuseInCi()
  return updating


def Write(path: pathlib.Path, content: bytes) -> None:
  """Replaces a file whole or not at all, keeping its mode and any link to it."""
  path = path.resolve()
  draft = path.with_name(f'.{path.name}.{os.getpid()}')
  try:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft.write_bytes(content)
    if path.exists():
      shutil.copymode(path, draft)
    draft.replace(path)
  except OSError as e:
    if draft.exists():
      draft.unlink()
    raise errors.UserError(f'Cannot write {path} ({e.strerror}).') from e
