"""`lingvo.compat`: TensorFlow 2, with TF1's meaning for the names that have it there.

A name that only TF1 has comes from `tf.compat.v1`. Importing this changes no global mode.
"""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import tensorflow as _tf
from absl import flags as _flags

from lingo import core as _core
from lingo.compat import summary_utils as _summary_utils
from lingo.core import context as _context

_V1: Any = _tf.compat.v1
# Names that both versions have, of which Lingvo takes TF1's.
_AS_IN_TF1 = {
  *('Variable', 'device', 'gradients', 'name_scope', 'where', 'while_loop'),
  *('nn.embedding_lookup', 'nn.embedding_lookup_sparse', 'saved_model.load'),
  *('strings.reduce_join', 'strings.split', 'summary.audio'),
}
_WITH_OWN_NAMES = (
  'data',
  'image',
  'io',
  'nn',
  'random',
  'saved_model',
  'strings',
  'summary',
  'test',
  'train',
)


def _Keyed(
  stateful: Callable[..., Any], stateless: Callable[..., Any]
) -> Callable[..., Any]:
  """In a layer of a run, a draw follows from the step, so that a resume is exact."""

  @functools.wraps(stateful)
  def Draw(*args: Any, **kwargs: Any) -> Any:
    current = _context.Current()
    if current.layer is None or current.step is None or _Repeats(current):
      return stateful(*args, **kwargs)
    given = inspect.signature(stateful).bind(*args, **kwargs).arguments
    own_seed = given.pop('seed', None) or 0
    return stateless(**given, seed=_core.StatelessSeed() + own_seed)

  return Draw


def _Repeats(current: _context.Context) -> bool:
  """Whether this is a loop's body or an inner function: one key would repeat one draw."""
  graph = _V1.get_default_graph()
  while graph is not current.graph and type(graph).__name__ == 'CondBranchFuncGraph':
    graph = graph.outer_graph
  if graph is not current.graph:
    return True
  while graph.building_function and not current.in_pure_call:
    if type(graph).__name__ == 'WhileBodyFuncGraph':
      return True
    graph = graph.outer_graph
  return False


def _Dropout(
  x: Any, rate: Any, seed: Any, noise_shape: Any = None, name: Any = None
) -> Any:
  x = _tf.convert_to_tensor(x)
  shape = _core.GetShape(x)
  if noise_shape is not None:
    wanted = _tf.unstack(noise_shape) if _tf.is_tensor(noise_shape) else noise_shape
    shape = [
      whole if n is None else n
      for n, whole in zip(wanted, shape[-len(wanted) :], strict=True)
    ]
  rate = _tf.cast(rate, _tf.float32)
  is_kept = _core.RandomUniform(shape, per_example=noise_shape is None) >= rate
  return _tf.where(is_kept, x / _tf.cast(1 - rate, x.dtype), _tf.zeros([], x.dtype))


class _VariableScope(_V1.variable_scope):
  """TensorFlow's, which `_child_variable_scope_override` can also return."""

  def __init__(self, name_or_scope: Any, *args: Any, **kwargs: Any) -> None:
    super().__init__(name_or_scope, *args, **kwargs)
    self._text, self.is_reused = str(name_or_scope), bool(kwargs.get('reuse'))

  def __str__(self) -> str:
    return self._text


# No command parses the flags that ported modules define, so they keep their defaults.
_flags.FLAGS.mark_as_parsed()

_OWN = {
  'variable_scope': _VariableScope,
  'nn.dropout': _Keyed(_tf.nn.dropout, _Dropout),
  **{
    f'random.{name}': _Keyed(
      getattr(_tf.random, name), getattr(_tf.random, f'stateless_{name}')
    )
    for name in ('categorical', 'normal', 'truncated_normal', 'uniform')
  },
  **{
    f'summary.{k}': getattr(_summary_utils, k)
    for k in ('histogram', 'image', 'scalar', 'text')
  },
  'ops': types.SimpleNamespace(colocate_with=_V1.colocate_with, Tensor=_tf.Tensor),
  'tf1': _V1,
  'tf2': _tf,
}


class _Namespace:
  def __init__(self, path: str) -> None:
    self._path = path

  def __getattr__(self, name: str) -> Any:
    path = f'{self._path}.{name}'.lstrip('.')
    if path in _OWN or path in _WITH_OWN_NAMES:
      return _OWN.get(path) or _Namespace(path)
    for version in (_V1,) if path in _AS_IN_TF1 else (_tf, _V1):
      owner = getattr(version, self._path) if self._path else version
      if hasattr(owner, name) and (name == '__version__' or not name.startswith('_')):
        return getattr(owner, name)
    raise AttributeError(f'TensorFlow has no tf.{path}.')


__all__: list[str] = []
__getattr__ = _Namespace('').__getattr__
