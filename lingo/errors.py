"""The errors that lingo raises, and how a command reports them."""

import difflib
import errno
import functools
import importlib
import logging
import sys
import traceback
import types
from collections.abc import Iterable, Sequence

__all__ = ['ConfigError', 'DataError', 'RunError', 'UserError']

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class UserError(Exception):
  """A mistake that the user can mend. A command prints it and exits with status 2."""

  def __str__(self) -> str:
    # KeyError, which some subclasses also are, would put the message in quotes.
    return Exception.__str__(self)


class ConfigError(UserError, ValueError):
  """A config, flag or override that cannot be used."""


class DataError(UserError, ValueError):
  """A file that is missing, damaged or ambiguous."""


class UnsupportedError(UserError, AttributeError):
  """A name of Lingvo's that lingo does not have."""


class RunError(RuntimeError):
  """A run that could not go on. A command prints it and exits with status 1."""


def CannotRead(path: object, cause: OSError) -> DataError:
  return DataError(f'{path}: cannot be read ({cause.strerror}).')


def CannotWrite(path: object, cause: OSError) -> Exception:
  if cause.errno not in DISK_FULL:
    return UserError(f'Cannot write {path} ({cause.strerror}).')
  return RunError(
    f'Cannot write {path}: {cause.strerror}. Is the disk full? What was there before is '
    'whole: make room, and run the command again.'
  )


def ForUsers(error: Exception) -> Exception:
  """Puts a refusal by the system into words."""
  if isinstance(error, MemoryError):
    return RunError(
      'There is not enough memory. These need less: a smaller batch, --microbatches=N, '
      '--recompute=SELECTOR, --precision=bf16-o2; to decode, a smaller --batch_size or '
      "--beam_size. `lingo inspect` shows the model's own size."
    )
  if not isinstance(error, OSError):
    return error
  if error.errno in DISK_FULL:
    return CannotWrite(error.filename or 'a file', error)
  where = UserLine(error)
  if error.filename is None:
    return RunError(f'{error}{where}')
  return UserError(f'{error.filename}: {error.strerror}{where}.')


def UserLine(error: BaseException) -> str:
  """Returns ' (file:line)' for the last of the user's lines that `error` came through."""
  where = ''
  for frame, line in traceback.walk_tb(error.__traceback__):
    package = frame.f_globals.get('__name__', '').partition('.')[0]
    if package not in ('lingo', 'tensorflow', 'numpy', *sys.stdlib_module_names):
      where = f' ({frame.f_code.co_filename}:{line})'
  return where


@functools.cache
def NoticeOnce(message: str) -> None:
  logging.getLogger('lingo').info(message)


def RequireAtMost(name: str, value: float, most: int) -> None:
  """Refuses a size so far beyond real use that trying it would only hang."""
  if value > most:
    raise ConfigError(f'{name} is {value:,}, but the limit is {most:,}.')


def Listed(items: Sequence[str], most: int = 5) -> str:
  more = f'; and {len(items) - most} more' if len(items) > most else ''
  return '; '.join(items[:most]) + more


def Suggest(name: str, known: Iterable[str], most_listed: int = 12) -> str:
  """Returns a sentence, with a leading space, that offers names near `name`."""
  names = sorted(known)
  folded = {n.lower(): n for n in names}
  near = difflib.get_close_matches(name.lower(), folded, n=3)
  if near:
    return f' Did you mean {" or ".join(repr(folded[n]) for n in near)}?'
  if not names or not most_listed:
    return ''
  more = ', ...' if len(names) > most_listed else '.'
  return f' Choose from: {", ".join(names[:most_listed])}{more}'


def ImportExtra(module: str, extra: str) -> types.ModuleType:
  """Imports an optional dependency, or says which extra installs it."""
  try:
    return importlib.import_module(module)
  except ModuleNotFoundError as e:
    raise UserError(
      f'This needs the package {e.name!r}. Install lingo with its {extra!r} extra: '
      f"pip install '.[{extra}]', in a clone of its repository."
    ) from e
