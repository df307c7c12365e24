"""What this process may use of the machine."""

import os
import resource


def MemoryBytes() -> int:
  limit = resource.getrlimit(resource.RLIMIT_AS)[0]
  total = os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE')
  return total if limit == resource.RLIM_INFINITY else min(total, limit)
