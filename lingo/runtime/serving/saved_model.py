"""Opens the SavedModel of an export.

`tf.saved_model.load` would build the graph of every subgraph in Python, which takes
longer than most answers do.
"""

import pathlib
import threading
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from lingo.core import arrays, stored_functions, tf_internals
from lingo.runtime.serving import signatures


class SavedModel(Mapping[str, signatures.Signature]):
  """Some of its signatures, by name.

  Attributes:
    weights: The variables of its list `weights`.
  """

  def __init__(self, folder: pathlib.Path, names: Sequence[str]) -> None:
    self._graph = tf_internals.MetaGraph((folder / 'saved_model.pb').read_bytes())
    self._nodes = self._graph.object_graph_def.nodes
    root = self._Children(0)
    known = self._Children(root['signatures'])
    self._functions = {k: self._nodes[known[k]].bare_concrete_function for k in names}
    saved = arrays.OpenBundle(folder / 'variables/variables')
    listed = self._Children(root['weights']) if 'weights' in root else {}
    variables = {
      node: tf.Variable(saved[f'weights/{i}/.ATTRIBUTES/VARIABLE_VALUE'].read(), False)
      for i, node in sorted(listed.items(), key=lambda item: int(item[0]))
    }
    for node, x in variables.items():
      spec = self._nodes[node].variable
      if (x.shape, x.dtype) != (tf.TensorShape(spec.shape), tf.as_dtype(spec.dtype)):
        raise ValueError('its variables are not those of its graph.')
    library = self._graph.graph_def.library.function
    if unknown := tf_internals.UnknownOps(library):
      raise ValueError(f'this TensorFlow has no op {min(unknown)}.')
    self.weights = list(variables.values())
    self._handles = {node: x.handle for node, x in variables.items()}
    self._opened: dict[str, signatures.Signature] = {}
    self._lock = threading.Lock()

  def _Children(self, node: int) -> dict[str, int]:
    return {x.local_name: x.node_id for x in self._nodes[node].children}

  def __iter__(self) -> Iterator[str]:
    return iter(self._functions)

  def __len__(self) -> int:
    return len(self._functions)

  def __getitem__(self, name: str) -> signatures.Signature:
    with self._lock, tf.init_scope():
      if name not in self._opened:
        self._opened[name] = self._Open(self._functions[name].concrete_function_name)
      return self._opened[name]

  def _Open(self, name: str) -> signatures.Signature:
    saved = self._graph.object_graph_def.concrete_functions[name]
    inputs, outputs = saved.canonicalized_input_signature, saved.output_signature
    function = stored_functions.StoredFunction(
      name,
      self._graph.graph_def.library.function,
      tf_internals.DecodeSpecs(outputs.SerializeToString()),
      [self._Captured(node) for node in saved.bound_inputs],
      uuid.uuid4().hex,
    )
    feeds = tf_internals.DecodeSpecs(inputs.SerializeToString())[1]
    return signatures.Signature(_ByKeyword(function), feeds)

  def _Captured(self, node: int) -> tf.Tensor:
    if node in self._handles:
      return self._handles[node]
    name = self._nodes[node].constant.operation
    value = next(x for x in self._graph.graph_def.node if x.name == name).attr['value']
    return tf.constant(tf.make_ndarray(value.tensor))


def _ByKeyword(function: stored_functions.StoredFunction) -> Any:
  def Call(**feeds: tf.Tensor) -> Any:
    return function(*tf.nest.flatten(feeds))

  Call.structured_outputs = function.structured_outputs  # type: ignore[attr-defined]
  return Call
