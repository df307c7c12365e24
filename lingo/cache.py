"""Where things that can be made again are kept, XLA's compiled steps among them."""

import contextlib
import hashlib
import importlib.metadata
import os
import pathlib
import re
import shutil

_FLAG = '--tf_xla_persistent_cache_directory'
_ONLY_CPU = '--tf_xla_persistent_cache_device_types=CPU'
_MOST_BYTES = 2**30
_STEPS = 'compiled'


def Root() -> pathlib.Path:
  home = os.environ.get('XDG_CACHE_HOME') or '~/.cache'
  root = os.environ.get('LINGO_CACHE') or os.path.join(home, 'lingo')
  return pathlib.Path(os.path.abspath(os.path.expanduser(root)))


def KeepCompiledSteps() -> None:
  """Has XLA reuse what earlier processes compiled. Call it before importing TensorFlow.

  It does nothing where the cache cannot be trusted or written, since XLA would then fail.
  """
  inherited = rf' {_FLAG}="[^"]*/{_STEPS}/\w+" {_ONLY_CPU}'
  flags = re.sub(inherited, '', os.environ.get('TF_XLA_FLAGS', ''))
  os.environ['TF_XLA_FLAGS'] = flags
  if _FLAG in flags or os.environ.get('LINGO_COMPILE_CACHE') == '0':
    return
  with contextlib.suppress(OSError, importlib.metadata.PackageNotFoundError):
    folder = Root() / _STEPS / _Conditions()
    folder.parent.mkdir(0o700, parents=True, exist_ok=True)
    owner = folder.parent.stat()
    if owner.st_uid != os.getuid() or owner.st_mode & 0o022:
      return  # Someone else could put machine code there.
    folder.mkdir(exist_ok=True)
    _Trim(_MOST_BYTES)
    has_room = shutil.disk_usage(folder).free > _MOST_BYTES
    if has_room and os.access(folder, os.W_OK) and not set('"\\') & set(str(folder)):
      os.environ['TF_XLA_FLAGS'] = f'{flags} {_FLAG}="{folder}" {_ONLY_CPU}'


def CompiledSteps() -> pathlib.Path | None:
  """Returns the folder of that cache, if this process uses it."""
  pattern = f'{_FLAG}="({re.escape(str(Root() / _STEPS))}/\\w+)"'
  found = re.search(pattern, os.environ.get('TF_XLA_FLAGS', ''))
  return pathlib.Path(found[1]) if found else None


def ForgetCompiledSteps() -> bool:
  """Empties that cache if this process uses it, and returns whether it does."""
  if is_used := bool(CompiledSteps()):
    _Trim(0)
  return is_used


def _Conditions() -> str:
  """A digest of all that shapes the machine code and is missing from XLA's own key."""
  processor = pathlib.Path('/proc/cpuinfo').read_text().partition('\n\n')[0]
  facts = [
    importlib.metadata.version('tensorflow'),
    re.findall(r'^(?:model name|flags|Features|CPU part)\s.*', processor, re.MULTILINE),
    len(os.sched_getaffinity(0)),
    sorted(
      item for item in os.environ.items() if item[0].startswith(('TF_NUM_', 'XLA_'))
    ),
    os.environ['TF_XLA_FLAGS'],
  ]
  return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _Trim(most_bytes: int) -> None:
  """Deletes the oldest entries, until the rest take no more than this."""
  entries = [(file.stat(), file) for file in (Root() / _STEPS).glob('*/*')]
  for stat, file in sorted(entries, key=lambda entry: -entry[0].st_mtime):
    most_bytes -= stat.st_size + 1
    if most_bytes < 0:
      file.unlink(missing_ok=True)
