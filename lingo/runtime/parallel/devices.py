"""The devices of this process: its GPUs or, without any, logical CPU devices."""

import tensorflow as tf

from lingo import errors, startup

# They cost nothing, and a `with` block may name an index that no config shows.
_LEAST_CPUS = 8


def Reserve(count: int) -> None:
  """Splits the CPU into at least `count` devices, unless TensorFlow has started."""
  if count > 1:
    startup.SplitCpu(max(count, _LEAST_CPUS))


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
