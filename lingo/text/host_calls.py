"""A tokenizer's Python methods inside a graph, and inside an export.

TensorFlow calls such a function by a name that holds only in the process that traced it.
So an export describes each call, and whoever loads it gives those names a meaning again.
"""

import contextlib
import contextvars
import functools
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from lingo import errors
from lingo.config import stored
from lingo.core import tf_internals

_METHODS = '_ToIds', '_ToStrings'
_recorded: contextvars.ContextVar[dict[str, Any] | None] = contextvars.ContextVar(
  'host_calls', default=None
)
_restored: dict[str, Any] = {}  # TensorFlow holds them only weakly.


def Call(
  method: Any, options: Sequence[Any], inputs: Sequence[Any], dtypes: Any
) -> Any:
  """Calls `method(*options, *inputs)` of a tokenizer, with the inputs as arrays."""
  if (recorded := _recorded.get()) is None:
    bound = functools.partial(method, *options)
    return tf.nest.flatten(tf.numpy_function(bound, inputs, dtypes))
  tokenizer = method.__self__
  call = [stored.ToJson(tokenizer.params), method.__name__, options, tokenizer.Digest()]
  name = 'lingo_' + hashlib.sha256(json.dumps(call).encode()).hexdigest()
  recorded[name] = call
  return tf.raw_ops.PyFunc(input=inputs, token=name, Tout=dtypes)


@contextlib.contextmanager
def Recording() -> Iterator[dict[str, Any]]:
  """Yields JSON data, by name, for the calls that are traced in the block."""
  recorded: dict[str, Any] = {}
  token = _recorded.set(recorded)
  try:
    yield recorded
  finally:
    _recorded.reset(token)


def Restore(recorded: Mapping[str, Any], resolve: Callable[[str], Any]) -> None:
  """Makes the tokenizers, from the assets that are in use."""
  for name, (params, method, options, _) in recorded.items():
    if method not in _METHODS or not name.startswith('lingo_'):
      raise errors.DataError(f'An export cannot call {method!r} as {name!r}.')
    tokenizer = stored.FromJson(params, resolve).Instantiate()
    tokenizer.Digest()  # That reads its vocabulary, which may be gone later.
    _restored[name] = functools.partial(getattr(tokenizer, method), *options)
    tf_internals.NamePythonFunction(name, _restored[name])
