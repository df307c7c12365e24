"""Whether goldens are being checked or rewritten, and how one is rewritten."""

import os
import pathlib

from absl import flags

from lingo import errors, fs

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
  with fs.Publishing(path) as draft:
    draft.write_bytes(content)
