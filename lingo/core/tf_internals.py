"""Every private TensorFlow name that lingo uses, and every match on its error texts.

A new TensorFlow release can break this file, and should break no other.
"""

import contextlib
import errno
import functools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError as DecodeError
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.compiler.xla.service import hlo_pb2
from tensorflow.core.protobuf import saved_model_pb2, struct_pb2
from tensorflow.python.eager import context as eager_context
from tensorflow.python.eager.polymorphic_function import tracing_compilation
from tensorflow.python.framework import config, kernels, op_def_registry
from tensorflow.python.ops import script_ops
from tensorflow.python.saved_model import nested_structure_coder

# Graphs.


def FunctionGraphs(op: tf.Operation, attribute: str) -> list[tf.Graph]:
  """The graphs of the functions that an attribute of `op` names."""
  named = tf.nest.flatten(op.get_attr(attribute))
  return [f.graph for f in (op.graph._get_function(x.name) for x in named) if f]


def FunctionGraph(op: tf.Operation, attribute: str = 'f') -> tf.Graph | None:
  return next(iter(FunctionGraphs(op, attribute)), None)


def CopyOp(op: tf.Operation, inputs: Sequence[tf.Tensor]) -> tf.Operation:
  """Makes `op` again in the default graph, on other inputs."""
  graph, attributes = tf.compat.v1.get_default_graph(), dict(op.node_def.attr)
  attributes.pop('_class', None)  # It names an op that may not have been copied.
  for value in attributes.values():
    for function in [value.func] if value.func.name else value.list.func:
      graph._add_function_recursive(op.graph._get_function(function.name))
  dtypes = [x.dtype for x in op.outputs]
  copy = graph._create_op_internal(
    op.type, inputs, dtypes, name=op.name, attrs=attributes
  )
  for old, new in zip(op.outputs, copy.outputs, strict=True):
    new.set_shape(old.shape)
  return copy


def SetInput(op: tf.Operation, index: int, tensor: tf.Tensor) -> None:
  op._update_input(index, tensor)


def Labelling(name: str, value: Any) -> contextlib.AbstractContextManager[None]:
  """A block whose ops all get this attribute."""
  return tf.compat.v1.get_default_graph()._attr_scope({name: value})


def HasCustomGradient(op: tf.Operation) -> bool:
  return '_gradient_op_type' in op.node_def.attr


def Uninlined(fn: Callable[..., Any]) -> Any:
  """A function that stays a call, and so gets an executor, and a thread, of its own."""
  return tf.function(fn, autograph=False, experimental_attributes={'_noinline': True})


# Stored functions.


def Definitions(function: Any) -> list[Any]:
  """The `FunctionDef`s of a concrete function, and of all that it calls."""
  called = function.graph._functions.values()
  return [function.function_def, *(x.cached_definition for x in called)]


@functools.cache
def FunctionAttributes(op_type: str) -> list[str]:
  """The attributes of an op that name functions."""
  attributes = getattr(op_def_registry.get(op_type), 'attr', ())
  return [x.name for x in attributes if x.type in ('func', 'list(func)')]


def UnknownOps(library: Sequence[Any]) -> set[str]:
  used = {node.op for f in library for node in f.node_def}
  used -= {f.signature.name for f in library}
  return {op for op in used if not op_def_registry.get(op)}


def AddFunction(definition: Any) -> Callable[[], None]:
  """Makes a `FunctionDef` known by its name, and returns what undoes that."""
  context = eager_context.context()
  context.add_function_def(definition)
  return functools.partial(context.remove_function, definition.signature.name)


def CallFunction(name: str, inputs: Sequence[tf.Tensor], count: int) -> list[tf.Tensor]:
  return eager_context.context().call_function(name.encode(), inputs, count) or []


def EncodeSpecs(tensors: Any) -> bytes:
  """The shapes and dtypes of a nest of tensors."""
  specs = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), tensors)
  return nested_structure_coder.encode_structure(specs).SerializeToString()


def DecodeSpecs(data: bytes) -> Any:
  return nested_structure_coder.decode_proto(
    struct_pb2.StructuredValue.FromString(data)
  )


def MetaGraph(saved_model: bytes) -> Any:
  return saved_model_pb2.SavedModel.FromString(saved_model).meta_graphs[0]


# XLA.


def UnderXla() -> bool:
  """Whether XLA will compile the code that is being traced."""
  return tf.__internal__.get_enclosing_xla_context() is not None


def OptimizationBarrier(*tensors: tf.Tensor) -> list[tf.Tensor]:
  return xla.optimization_barrier(*tensors)


def CallAsBranch(function: Any, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
  """Calls a concrete function as the only branch of a switch.

  TensorFlow inlines a call, and then lowers each copy for XLA. It lowers a branch once,
  and XLA inlines that. The branch cannot take a shape or an axis from its inputs.
  """
  function.add_to_graph()
  has_effects = function._inference_function.call_options.is_stateful
  # Or TensorFlow may move an input's op into the branch, away from its constants.
  with tf.control_dependencies([x for x in inputs if tf.is_symbolic_tensor(x)]):
    return (tf.raw_ops.Case if has_effects else tf.raw_ops.StatelessCase)(
      branch_index=0,
      input=inputs,
      Tout=[x.dtype for x in function.outputs],
      branches=[function],
      output_shapes=[x.shape for x in function.outputs],
    )


@contextlib.contextmanager
def BranchesLeftAlone() -> Iterator[None]:
  """Turns off, for what is traced or called, the optimizer that would inline each one."""
  context = eager_context.context()
  before = context.function_call_options
  config = tf.compat.v1.ConfigProto.FromString(before.config_proto_serialized)
  config.graph_options.rewrite_options.disable_tfg_optimizer = True
  context.function_call_options = type(before)(before.executor_type, config)
  try:
    yield
  finally:
    context.function_call_options = before


def CustomCall(target: str, x: tf.Tensor, note: str) -> tf.Tensor:
  """An op with a result like `x`, for whoever reads the compiled program to replace."""
  like = tf.TensorSpec(x.shape, x.dtype)
  return xla.custom_call_v2(target, [x], [like], backend_config=note)[0]


def StableHlo(function: Any, specs: Sequence[tf.TensorSpec]) -> str:
  """Lowers a compiled `tf.function` on the host. It allocates none of its arguments."""
  with tf.device('CPU:0'):
    return function.experimental_get_compiler_ir(*specs)(stage='stablehlo')


@functools.cache
def _RegisterXlaKernels() -> None:
  """TensorFlow does so only when it first compiles something."""
  with tf.init_scope():
    same = tf.function(lambda x: x, jit_compile=True, autograph=False)
    StableHlo(same, [tf.TensorSpec([])])


def Kernels(op_type: str, device: str) -> list[Any]:
  """The `KernelDef`s that this build has for an op on a kind of device."""
  _RegisterXlaKernels()
  found = kernels.get_registered_kernels_for_op(op_type).kernel
  return [kernel for kernel in found if kernel.device_type == device]


def HasStarted() -> bool:
  """Whether TensorFlow has looked for devices, or run an op."""
  found = eager_context.context_safe()
  return bool(found and (found._physical_devices or found._initialized))


def CompiledBuffers(function: Any, *args: Any) -> Sequence[Any]:
  """The allocations that XLA plans for a call of a compiled `tf.function`."""
  ir = function.experimental_get_compiler_ir(*args)
  proto = hlo_pb2.HloProto.FromString(ir(stage='optimized_hlo_proto_serialized'))
  return proto.buffer_assignment.buffer_allocations


def NewModuleId(compiler_ir: Any) -> int:
  """Hands XLA a module from `experimental_get_compiler_ir`, and returns its number."""
  module = compiler_ir(stage='hlo_serialized', platform_name='CPU')
  return hlo_pb2.HloModuleProto.FromString(module).id


def TracingMicroseconds() -> int:
  return tracing_compilation._graph_building_time_counter.get_cell().value()


# Errors.


def Cause(error: BaseException) -> str:
  """An error's message, without the names of nodes and functions around it."""
  text = getattr(error, 'message', str(error)).split(" for '{{node")[0]
  return text.rpartition('}} ')[2].split(' [Op:')[0].strip()


def XlaRefusal(error: tf.errors.OpError) -> str | None:
  """What XLA cannot compile, if that is the error."""
  if not re.search('XLA|tf2xla|compile-time constant', error.message):
    return None
  cause = re.split(r'XLA_[CG]PU_JIT: ', error.message)[-1].strip()
  return re.split(r'\n|\{\{', cause)[0][:120]


def LoweringRefusal(error: ValueError) -> str:
  """Why `StableHlo` has failed."""
  text = re.split(r'XLA_[CG]PU_JIT: ', str(error))[-1]
  return ' '.join(text.split('Stack trace')[0].split())[:240]


def NondeterministicOp(error: tf.errors.OpError) -> str | None:
  """What has no deterministic kernel, if that is the error."""
  found = re.search(r'[^\n]*[Dd]eterminis(tic|m)[^\n]*', error.message)
  return found[0].strip()[:160] if found else None


def AskForDeterminism(is_on: bool) -> None:
  (config.enable_op_determinism if is_on else config.disable_op_determinism)()


def AsksForDeterminism() -> bool:
  return config.is_op_determinism_enabled()


def IsDamagedCompileCache(error: tf.errors.OpError) -> bool:
  is_read = isinstance(error, tf.errors.DataLossError | tf.errors.OutOfRangeError)
  return is_read and bool(re.search('Read less bytes|xla_compile_cache', error.message))


def IsFailedCollective(error: BaseException) -> bool:
  return isinstance(error, tf.errors.OpError) and 'collective' in error.message.lower()


def IsOutOfMemory(error: BaseException) -> bool:
  is_ours = isinstance(
    error, tf.errors.ResourceExhaustedError | tf.errors.InternalError
  )
  text = str(getattr(error, 'message', ''))
  return is_ours and bool(re.search('OOM|[Oo]ut of memory|[Ff]ailed to allocate', text))


@contextlib.contextmanager
def AsOsErrors() -> Iterator[None]:
  """Turns the failure of TensorFlow's own writing into an OSError."""
  try:
    yield
  except tf.errors.OpError as e:
    cause = Cause(e).rpartition('; ')[2]
    numbers = (n for n in errno.errorcode if os.strerror(n) in cause)
    number = max(numbers, key=lambda n: len(os.strerror(n)), default=0)
    raise OSError(number, os.strerror(number) if number else cause) from None


def NamePythonFunction(name: str, function: Any) -> None:
  """Has the op `PyFunc` with this token call `function`, for as long as that lives."""
  script_ops._py_funcs._funcs[name] = function
