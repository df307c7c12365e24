"""Describes a model from a dry build, without allocating its weights."""

import collections
from typing import Any

import tensorflow as tf

from lingo.runtime import tables
from lingo.runtime.state import live_model
from lingo.runtime.state.train_state import TrainState


def VariableTable(model: live_model.LiveModel) -> str:
  weights = model.weights.values()
  rows = [(w.path, list(w.shape), w.dtype.name, w.size, w.name) for w in weights]
  total = ('total', '', '', sum(w.size for w in weights), '')
  return tables.Table([('path', 'shape', 'dtype', 'size', 'Lingvo name'), *rows, total])


def StateSpecs(model: live_model.LiveModel) -> TrainState:
  """Describes the variables that training adds to the weights."""
  with tf.Graph().as_default():  # Only shapes are computed here.
    weights = {
      k: tf.compat.v1.placeholder(w.dtype, w.shape) for k, w in model.weights.items()
    }
    state = model.InitialState(weights)._replace(weights={})
  return state.Map(lambda x: tf.TensorSpec(x.shape, x.dtype))


def StateBytes(model: live_model.LiveModel) -> dict[str, int]:
  """Returns the bytes of optimizer state and averages, by the path of their weight."""
  sizes: dict[str, int] = collections.defaultdict(int)
  for key, x in StateSpecs(model).Leaves().items():
    sizes[key.path] += x.shape.num_elements() * x.dtype.size
  return sizes


def LayerTree(model: live_model.LiveModel) -> list[dict[str, Any]]:
  """Returns each layer's totals, the root's first. A shared weight counts at its owner."""
  state = StateBytes(model)
  entries = []
  for layer in model.task.Layers():
    inside = set(layer.Layers())
    weights = [w for w in layer.Weights() if w.owner in inside]
    entries.append(
      {
        'path': layer.path,
        'class': type(layer).__name__,
        'parameters': sum(w.size for w in weights),
        'weight_bytes': sum(w.size * w.dtype.size for w in weights),
        'optimizer_bytes': sum(state[w.path] for w in weights),
      }
    )
  return entries
