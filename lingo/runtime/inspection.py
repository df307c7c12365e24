"""Describes a model from a dry build, without allocating its weights."""

import collections
from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from lingo.runtime import live_model


def Table(rows: Iterable[Sequence[Any]]) -> str:
  """Lays out rows in columns. Ints get thousands separators, and align right."""
  rows = list(rows)
  cells = [[f'{x:,}' if isinstance(x, int) else str(x) for x in row] for row in rows]
  widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
  right = [
    any(isinstance(x, int) for x in column) for column in zip(*rows, strict=True)
  ]
  lines = (
    '  '.join(
      x.rjust(n) if r else x.ljust(n)
      for x, n, r in zip(row, widths, right, strict=True)
    )
    for row in cells
  )
  return ''.join(line.rstrip() + '\n' for line in lines)


def VariableTable(model: live_model.LiveModel) -> str:
  weights = model.weights.values()
  rows = [(w.path, list(w.shape), w.dtype.name, w.size, w.name) for w in weights]
  total = ('total', '', '', sum(w.size for w in weights), '')
  return Table([('path', 'shape', 'dtype', 'size', 'Lingvo name'), *rows, total])


def StateSpecs(model: live_model.LiveModel) -> dict[str, tf.TensorSpec]:
  """Describes the variables that training adds to the weights."""
  specs = {path: weight.spec for path, weight in model.weights.items()}
  with tf.Graph().as_default():  # Only shapes are computed here.
    values = {k: tf.compat.v1.placeholder(s.dtype, s.shape) for k, s in specs.items()}
    state = model.InitialTrainingState(values)
  return {key: tf.TensorSpec(x.shape, x.dtype) for key, x in state.items()}


def StateBytes(model: live_model.LiveModel) -> dict[str, int]:
  """Returns the bytes of optimizer state and averages, by the path of their weight."""
  sizes: dict[str, int] = collections.defaultdict(int)
  for key, x in StateSpecs(model).items():
    sizes[model.OwnerOf(key)] += x.shape.num_elements() * x.dtype.size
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
