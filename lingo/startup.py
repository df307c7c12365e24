"""Sets up a process for a command. Importing lingo as a library does none of this."""

import contextlib
import ctypes
import functools
import gc
import logging
import os
import platform
import signal
import sys
import threading
import time
import traceback
import typing
from collections.abc import Callable, Iterator
from typing import Any

from lingo import cache, errors, machine

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_PROBES = 'keras.src.optimizers', 'jax'

BEGAN = time.time()
_is_only_a_command = False


def TuneAllocator() -> None:
  """Makes glibc keep freed memory, which saves page faults at every step.

  Call it before the first TensorFlow op. It does nothing on other C libraries.
  """
  with contextlib.suppress(OSError, AttributeError, TypeError):
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_MAX, 0)
    mallopt(_M_TRIM_THRESHOLD, 2_000_000_000)
    mallopt(_M_ARENA_MAX, 1)


def ReleaseMemory() -> None:
  """Has glibc give back what is free, as after a compilation."""
  with contextlib.suppress(OSError, AttributeError, TypeError):
    ctypes.CDLL(None).malloc_trim(0)


def ChooseKernels() -> None:
  """Turns on oneDNN's ops, which TensorFlow leaves off on some x86 processors."""
  if platform.machine() == 'x86_64':
    os.environ.setdefault('TF_ENABLE_ONEDNN_OPTS', '1')


def TuneProcess(cpu_devices: int = 1) -> None:
  """Does for a script or notebook what the commands do. Call it before using TensorFlow.

  `cpu_devices` splits the CPU into logical devices, for replicas or pipeline stages.
  If this imports TensorFlow, the cycle collector ignores all that exists by then.
  """
  TuneAllocator()
  _FitThreadsToQuota()
  os.environ.setdefault('TF_FORCE_GPU_ALLOW_GROWTH', 'true')
  if 'tensorflow' not in sys.modules:
    cache.KeepCompiledSteps()
    ChooseKernels()
  ImportTensorFlow()
  if cpu_devices > 1 and not SplitCpu(cpu_devices):
    raise errors.ConfigError(
      'It is too late to split the CPU, since TensorFlow has run an op. Restart Python, '
      'and call TuneProcess first.'
    )


def TuneForCommand() -> None:
  """Notes, too, whether a program may have been at work on lingo before the command."""
  global _is_only_a_command
  _is_only_a_command = 'tensorflow' not in sys.modules
  TuneProcess()


def IsOnlyACommand() -> bool:
  return _is_only_a_command


def _FitThreadsToQuota() -> None:
  """TensorFlow makes a thread for each core that it sees, and a quota would stall them."""
  if (count := machine.CoreCount()) < machine.VisibleCores():
    for name in 'TF_NUM_INTRAOP_THREADS', 'TF_NUM_INTEROP_THREADS':
      os.environ.setdefault(name, str(count))


def SplitCpu(count: int) -> bool:
  """Makes at least `count` logical CPU devices; returns False if it is too late to."""
  import tensorflow as tf

  cpu = tf.config.list_physical_devices('CPU')[0]
  if len(tf.config.get_logical_device_configuration(cpu) or [cpu]) < count:
    parts = [tf.config.LogicalDeviceConfiguration()] * count
    try:
      tf.config.set_logical_device_configuration(cpu, parts)
    except RuntimeError:
      return False
  return True


def ImportTensorFlow() -> None:
  """Imports it quickly, and without its log unless TF_CPP_MIN_LOG_LEVEL asks for that."""
  if 'tensorflow' in sys.modules:
    return
  is_quiet = os.environ.setdefault('TF_CPP_MIN_LOG_LEVEL', '3') == '3'
  # Some native messages are written before the log level is read.
  log = Muted(2) if is_quiet else contextlib.nullcontext()
  with log, _OthersLeftForLater(), _AnnotationsCompiledOnce(), NoCollection():
    import tensorflow as tf

    gc.freeze()  # Later collections need not visit its modules.
  if is_quiet:
    tf.get_logger().setLevel(logging.ERROR)
    logging.getLogger('absl').setLevel(logging.ERROR)


@contextlib.contextmanager
def NoCollection() -> Iterator[None]:
  """Pauses the cycle collector, around code that makes many long-lived objects."""
  was_on = gc.isenabled()
  gc.disable()
  try:
    yield
  finally:
    if was_on:
      gc.enable()


@contextlib.contextmanager
def _OthersLeftForLater() -> Iterator[None]:
  """TensorFlow imports Keras and JAX if it can, which is slow. `tf.keras` still works."""
  modules: dict[str, Any] = sys.modules
  for name in _PROBES:
    modules.setdefault(name, None)
  try:
    yield
  finally:
    for name in [name for name in _PROBES if modules[name] is None]:
      del modules[name]


@contextlib.contextmanager
def _AnnotationsCompiledOnce() -> Iterator[None]:
  """TensorFlow's ops spell the same few types thousands of times, as strings."""
  vars(typing)['compile'] = functools.cache(compile)
  try:
    yield
  finally:
    del vars(typing)['compile']


@contextlib.contextmanager
def Muted(descriptor: int) -> Iterator[None]:
  """Discards what is written to standard output (1) or error (2), by native code too."""
  (sys.stdout if descriptor == 1 else sys.stderr).flush()
  saved = os.dup(descriptor)
  with open(os.devnull, 'wb') as nowhere:
    os.dup2(nowhere.fileno(), descriptor)
  try:
    yield
  finally:
    os.dup2(saved, descriptor)
    os.close(saved)


class _StderrHandler(logging.Handler):
  """Writes to whatever `sys.stderr` is now, so that a progress bar can redirect it."""

  def emit(self, record: logging.LogRecord) -> None:
    prefix = 'Warning: ' if record.levelno >= logging.WARNING else ''
    _Say(prefix + record.getMessage())


def _Say(text: str) -> None:
  """A closed or full standard error must not end a run, which may have yet to save."""
  with contextlib.suppress(OSError, ValueError):
    print(text, file=sys.stderr, flush=True)


def ShowLog() -> None:
  """Sends lingo's notices to standard error, unless its logger is already set up."""
  logger = logging.getLogger('lingo')
  if not logger.handlers:
    logger.addHandler(_StderrHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = (
      False  # TensorFlow gives the root logger a handler when it saves.
    )


@contextlib.contextmanager
def _QuittingInImports() -> Iterator[None]:
  """Libraries turn a Ctrl-C during their import into other errors, or swallow it."""

  def Interrupt(number: int, frame: Any) -> None:
    if any(
      'importlib._bootstrap' in f.f_code.co_filename
      for f, _ in traceback.walk_stack(frame)
    ):
      os._exit(128 + number)
    raise KeyboardInterrupt

  is_main = threading.current_thread() is threading.main_thread()
  if not (is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler):
    yield
    return
  signal.signal(signal.SIGINT, Interrupt)
  try:
    yield
  finally:
    signal.signal(signal.SIGINT, signal.default_int_handler)


def RunCommand(command: Callable[[], int | None]) -> int:
  """Runs the body of a command and returns its exit status."""
  ShowLog()
  try:
    with _QuittingInImports():
      status = command() or 0
    sys.stdout.flush()
    return status
  except KeyboardInterrupt:
    return 130
  except BrokenPipeError:  # The reader, such as `head`, has seen enough.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 141
  except (errors.UserError, errors.RunError, OSError, MemoryError) as e:
    error = errors.ForUsers(e)
    _Say('\n'.join([f'Error: {error}', *getattr(e, '__notes__', [])]))
    return 2 if isinstance(error, errors.UserError) else 1
