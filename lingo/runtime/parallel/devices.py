"""The devices of this process: its GPUs or, without any, logical CPU devices."""

import contextlib
import glob
import logging
import os
import pathlib
import platform
import re
from collections.abc import Iterator

import tensorflow as tf

from lingo import errors, startup
from lingo.core import tf_internals

# They cost nothing, and a `with` block may name an index that no config shows.
LEAST_CPUS = 8
_GPU_FILES = '/dev/nvidia[0-9]*'

_log = logging.getLogger(__name__)


def Reserve(count: int) -> None:
  """Splits the CPU into at least `count` devices, unless TensorFlow has started."""
  if count > 1:
    startup.SplitCpu(max(count, LEAST_CPUS))


def Names(count: int) -> list[str]:
  """Returns the names of the first `count` devices."""
  Reserve(count)
  gpus = tf.config.list_logical_devices('GPU')
  found = gpus or tf.config.list_logical_devices('CPU')
  if len(found) >= count:
    return [device.name for device in found[:count]]
  if gpus:
    raise errors.ConfigError(f'The plan needs {count} GPUs, and there are {len(gpus)}.')
  raise errors.ConfigError(
    f'The plan needs {count} devices, and TensorFlow has already started with '
    f'{len(found)}. Restart Python, and call lingo.TuneProcess(cpu_devices={count}) '
    'before anything uses TensorFlow.'
  )


def HasGpus() -> bool:
  return bool(tf.config.get_visible_devices('GPU'))


def GpuCount() -> int:
  """Counts them, hidden or not, and starts the runtime of none."""
  return len(tf.config.list_physical_devices('GPU'))


def LeaveGpusAlone() -> None:
  """Keeps TensorFlow off the GPUs, for workers or JAX to use, unless it has started."""
  if HasGpus():
    with contextlib.suppress(RuntimeError):
      tf.config.set_visible_devices([], 'GPU')


def Processor() -> str:
  with contextlib.suppress(OSError):
    if found := re.search(
      r'model name\s*: (.*)', pathlib.Path('/proc/cpuinfo').read_text()
    ):
      return found[1]
  return platform.machine()


def Describe() -> str:
  """Names the devices that TensorFlow uses."""
  gpus = tf.config.get_visible_devices('GPU')
  if not gpus:
    return Processor()
  name = tf.config.experimental.get_device_details(gpus[0]).get('device_name', 'GPU')
  return f'{len(gpus)} x {name}'


def NoteUnusableGpu(library: str) -> None:
  """Call it if `library` runs on the CPU."""
  is_hidden = os.environ.get('CUDA_VISIBLE_DEVICES') in ('', '-1')
  if glob.glob(_GPU_FILES) and not is_hidden:
    _log.warning(
      f'This machine has a GPU that {library} cannot use, so this runs on the CPU. Install '
      "lingo's `cuda` extra, and check the driver with nvidia-smi."
    )


def AskForDeterminism() -> None:
  """A CPU's kernels need no asking. TF_DETERMINISTIC_OPS=0 leaves a GPU's as they are."""
  is_wanted = GpuCount() and os.environ.get('TF_DETERMINISTIC_OPS') != '0'
  if is_wanted and not tf_internals.AsksForDeterminism():
    if tf.compat.v1.get_seed(None) == (None, None):
      tf.random.set_seed(0)  # Or a random op with no seed of its own would now fail.
    tf_internals.AskForDeterminism(True)


def GiveUpDeterminism(error: tf.errors.OpError) -> bool:
  """Stops asking if `error` is of an op that has no such kernel; returns whether it is."""
  cause = tf_internals.AsksForDeterminism() and tf_internals.NondeterministicOp(error)
  if cause:
    _log.warning(
      f'An op has no deterministic kernel, so rounding may differ from run to run. {cause}'
    )
    tf_internals.AskForDeterminism(False)
  return bool(cause)


@contextlib.contextmanager
def ExactFloat32() -> Iterator[None]:
  """A block in which a GPU does not round the inputs of float32 products to TF32."""
  was_on = tf.config.experimental.tensor_float_32_execution_enabled()
  tf.config.experimental.enable_tensor_float_32_execution(False)
  try:
    yield
  finally:
    tf.config.experimental.enable_tensor_float_32_execution(was_on)
