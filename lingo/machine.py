"""What this process may use of the machine, within any container's limits."""

import contextlib
import math
import os
import pathlib
import re
import resource
from collections.abc import Iterator

from lingo import errors

_UNITS = 'B', 'KiB', 'MiB', 'GiB', 'TiB'
_OWN_CGROUPS, _CGROUPS = '/proc/self/cgroup', '/sys/fs/cgroup'


def VisibleCores() -> int:
  is_known = hasattr(os, 'sched_getaffinity')
  return len(os.sched_getaffinity(0)) if is_known else os.cpu_count() or 1


def CoreCount() -> int:
  quotas = _Limits('cpu', ['cpu.cfs_quota_us', 'cpu.cfs_period_us'], 'cpu.max')
  return min([VisibleCores(), *(math.ceil(x[0] / x[1]) for x in quotas)])


def Arithmetic() -> dict[str, int | str]:
  """Returns the settings of this process that decide the order of its sums."""
  return {
    'cores': CoreCount(),
    'onednn': os.environ.get('TF_ENABLE_ONEDNN_OPTS', ''),
    'xla_flags': os.environ.get('XLA_FLAGS', ''),
  }


def MemoryBytes() -> int:
  limits = [x[0] for x in _Limits('memory', ['memory.limit_in_bytes'], 'memory.max')]
  if (own := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
    limits.append(own)
  return min([os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE'), *limits])


def UsedBytes() -> int:
  """What this process holds: its address space if that is limited, or else what is resident."""
  try:
    pages = pathlib.Path('/proc/self/statm').read_text().split()
  except OSError:  # macOS, which counts this in bytes.
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
  is_limited = resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY
  return int(pages[0 if is_limited else 1]) * os.sysconf('SC_PAGE_SIZE')


def _Limits(controller: str, v1_files: list[str], v2_file: str) -> Iterator[list[int]]:
  """Yields the numbers in these files, for each cgroup that limits this process."""
  try:
    lines = os.fsdecode(pathlib.Path(_OWN_CGROUPS).read_bytes()).splitlines()
  except OSError:
    return
  for _, controllers, path in (line.split(':', 2) for line in lines):
    if controllers and controller not in controllers.split(','):
      continue
    group = pathlib.PurePath(path.lstrip('/'))
    for level in group, *group.parents:  # A container has its own group at the top.
      folder = pathlib.Path(_CGROUPS, controller if controllers else '', level)
      with contextlib.suppress(OSError, ValueError, IndexError):  # Absent, or 'max'.
        names = v1_files if controllers else [v2_file]
        numbers = [
          int(x) for name in names for x in (folder / name).read_text().split()
        ]
        if numbers[0] > 0:
          yield numbers


def ShowBytes(count: float) -> str:
  power = min(max(0, (int(count).bit_length() - 1) // 10), len(_UNITS) - 1)
  return f'{count / 1024**power:.{1 if power else 0}f} {_UNITS[power]}'


def ParseBytes(text: str, what: str) -> int:
  """`4GiB` and `4G` are powers of 1,024, and `4GB` of 1,000."""
  found = re.fullmatch(r'(\d*\.?\d+) *([kmgt]?)(i?b?)', text.strip().lower())
  if not found or (float(found[1]) and not found[2] + found[3]):
    raise errors.ConfigError(f'{what} is a size such as 500MiB or 4GiB, not {text!r}.')
  base = 1000 if found[3] == 'b' else 1024
  return int(float(found[1]) * base ** ' kmgt'.index(found[2] or ' '))
