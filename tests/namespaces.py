"""Network namespaces of the tests' own."""

import contextlib
import shutil
import subprocess


@contextlib.contextmanager
def Namespace(*unshare):
  """Yields what to put before a command, to run it there; nothing if none can be made."""
  hold = [*unshare, 'sh', '-c', 'ip link set lo up && echo up && exec cat']
  if not all(map(shutil.which, ('unshare', 'nsenter', 'ip'))):
    yield []
    return
  with subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
    enter = ['nsenter', '-t', str(holder.pid), '-U', '-n', '--preserve-credentials']
    yield enter if holder.stdout.readline() else []
