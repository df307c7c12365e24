"""Every private or experimental JAX name that lingo uses.

A new JAX release can break this file, and should break no other. It imports only JAX,
since `lingo compile --out` copies it for machines that have nothing else.
"""

import ctypes
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax._src import distributed, xla_bridge
from jax._src.lib import _jax
from jax.extend import backend, core
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func
from jax.interpreters import mlir

# What `lingo.core.placement.Constrained` leaves in a program.
_MARK = re.compile(
  r'stablehlo\.custom_call @lingo\.split\((\S+)\) \{.*?backend_config = "\[(.*?)\]".*'
  r'\} : \(.*\) -> (tensor<\S*>)'
)
_NEVER = (
  2_000_000  # Seconds. JAX's own deadlines end in an abort, so lingo keeps others.
)
_OPTIONS: dict[str, dict[str, Any]] = {
  # Logical devices share cores, so one may come to a collective long after another.
  'cpu': {
    'xla_cpu_collective_call_warn_stuck_seconds': 86400,
    'xla_cpu_collective_call_terminate_timeout_seconds': 86400,
  },
  'gpu': {'xla_gpu_deterministic_ops': True},
}

jax.config.update('jax_enable_x64', True)  # Steps and random keys have 64 bits.


# Programs.

_call = core.Primitive('stablehlo_call')
_call.multiple_results = True
_call.def_abstract_eval(lambda *_, text, results: results)


def _Lower(context: Any, *args: Any, text: str, results: Any) -> Any:
  module, outer = ir.Module.parse(text), context.module_context
  main: Any = ir.SymbolTable(module.operation)['main']
  types = main.type.results
  name = mlir.merge_mlir_modules(
    outer.module, 'step', module, dst_symtab=outer.symbol_table
  )
  return func.CallOp(types, ir.FlatSymbolRefAttr.get(name), list(args)).results


mlir.register_lowering(_call, _Lower)


def _WithConstraints(text: str, mesh: Mapping[str, int]) -> str:
  """Turns each mark into a constraint for the partitioner."""
  sizes = ', '.join(f'"{axis}"={size}' for axis, size in mesh.items())

  def Dimension(axes: str) -> str:
    names = (x if x == '?' else f'"{x}"' for x in axes.split('+') if x)
    return f'{{{", ".join(names)}}}'

  def Constraint(found: re.Match[str]) -> str:
    layout = ', '.join(map(Dimension, found[2].split(',')))
    return (
      f'sdy.sharding_constraint {found[1]} <mesh<[{sizes}]>, [{layout}]> : {found[3]}'
    )

  return _MARK.sub(Constraint, text)


def Compile(
  text: str,
  mesh: jax.sharding.Mesh,
  arguments: Sequence[jax.ShapeDtypeStruct],
  results: Sequence[jax.ShapeDtypeStruct],
  donated: int = 0,
  deterministic: bool = True,
) -> Any:
  """Partitions and compiles StableHLO, for arguments and results of these shardings.

  The results may take the memory of the first `donated` arguments.
  """
  bind = functools.partial(
    _call.bind,
    text=_WithConstraints(text, mesh.shape),
    results=tuple(jax.core.ShapedArray(x.shape, x.dtype) for x in results),
  )
  function = jax.jit(
    lambda *given: bind(*given),
    out_shardings=[x.sharding for x in results],
    donate_argnums=range(donated),
  )
  platform = mesh.devices.flat[0].platform
  options = dict(
    _OPTIONS.get(platform, {}) if deterministic or platform == 'cpu' else {}
  )
  if platform == 'cpu' and mesh.shape.get('fsdp', 1) > 1:
    # Or a device would gather all weights early, and hold all gradients whole for one
    # exchange.
    options['xla_cpu_scheduler_type'] = 'CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED'
    options['xla_disable_hlo_passes'] = 'cpu-all-reduce-combiner'
  return function.lower(*arguments).compile(options)


# Devices.


def MakeMesh(shape: Mapping[str, int], devices: Sequence[Any]) -> jax.sharding.Mesh:
  """Devices fill the shape in row-major order, one process's after another's."""
  return jax.sharding.Mesh(np.reshape(devices, list(shape.values())), tuple(shape))


def SplitCpu(count: int) -> None:
  """Makes at least `count` logical CPU devices. Earlier arrays stay on the old ones."""
  if xla_bridge.backends_are_initialized():
    if len(jax.local_devices(backend='cpu')) >= count:
      return
    backend.clear_backends()
  jax.config.update('jax_num_cpu_devices', count)


def ChooseGpus(numbers: Sequence[int]) -> None:
  """Has JAX take only these of the visible GPUs; or all, if there are no numbers."""
  if numbers:
    jax.config.update('jax_cuda_visible_devices', ','.join(map(str, numbers)))


def HasStarted() -> bool:
  return xla_bridge.backends_are_initialized()


# Processes.


def Serve(address: str, clients: int) -> None:
  """Starts a key-value store, whose threads answer whatever Python is doing."""
  _KeepForEver(
    _jax.get_distributed_runtime_service(
      address, clients, heartbeat_timeout=_NEVER, cluster_register_timeout=_NEVER
    )
  )


def _KeepForEver(x: Any) -> None:
  """At exit, a server would wait for its clients, and abort them."""
  ctypes.pythonapi.Py_IncRef(ctypes.py_object(x))


class Store:
  """A client of `Serve`. It waits for all the others."""

  def __init__(self, address: str, index: int) -> None:
    self.client = _jax.get_distributed_runtime_client(
      address, index, init_timeout=_NEVER, heartbeat_timeout=_NEVER
    )
    _KeepForEver(self.client)
    self.client.connect()
    self.Delete: Callable[[str], None] = self.client.key_value_delete

  def Set(self, key: str, value: str) -> None:
    self.client.key_value_set(key, value, allow_overwrite=True)

  def Get(self, key: str, seconds: float) -> str | None:
    """Returns None if the store does not answer, or has no such key, within that time."""
    try:
      return self.client.blocking_key_value_get(key, int(1000 * seconds))
    except jax.errors.JaxRuntimeError:
      return None


def StartAmongPeers(store: Store, index: int, count: int, host: str) -> None:
  """Starts JAX as one of `count` processes, whose CPU collectives listen on `host`."""
  state = distributed.global_state
  state.client, state.process_id, state.num_processes = store.client, index, count
  collectives = _jax.make_gloo_tcp_collectives(store.client, hostname=host)
  backend.register_backend_factory(
    'cpu',
    lambda: xla_bridge.make_cpu_client(collectives),
    priority=0,
    fail_quietly=False,
  )
  try:
    jax.devices()
  finally:
    state.client = None  # At exit, JAX would wait for the others.


def IsFailedCollective(error: BaseException) -> bool:
  is_ours = isinstance(error, jax.errors.JaxRuntimeError | ValueError)
  return is_ours and bool(re.search('(?i)gloo|nccl|UNAVAILABLE', str(error)))


def IsOutOfMemory(error: BaseException) -> bool:
  return bool(re.search('RESOURCE_EXHAUSTED|Out of memory', str(error)))
