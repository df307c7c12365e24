"""Made-up inputs on which an export is compared with its run."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import core, layers
from lingo.core import building

_LENGTH = 24
_SAMPLES = 8000


def InFloat32(task: Any, values: Mapping[str, Any]) -> tuple[Any, Any]:
  """Returns the model without the rewrites that round, and its theta."""
  p = task.params.Copy()
  p.rewrites = [x for x in p.rewrites if x.cls.ORDER == building.STRUCTURE]
  plain = core.BuildModel(p, dry=True)
  return plain, plain.MapWeights(lambda w: tf.cast(values[w.path], w.dtype))


def Feeds(task: Any, specs: Mapping[str, tf.TensorSpec]) -> dict[str, np.ndarray]:
  """Returns two random rows, which are the same each time."""
  rng, tokenizer = np.random.RandomState(0), task.input_generator.tokenizer
  tables = [
    x for x in task.Layers() if isinstance(x, layers.LearnedPositionalEmbeddingLayer)
  ]
  length = min(
    [
      _LENGTH,
      getattr(task, 'max_length', _LENGTH),
      *(x.params.max_length // 2 for x in tables),
    ]
  )
  ids = rng.randint(tokenizer.vocab_size if tokenizer else 2, size=[2, length])
  samples = min(
    _SAMPLES, getattr(task.children.get('features'), 'num_samples', _SAMPLES)
  )
  named = {
    'paddings': np.zeros(ids.shape),
    'type_ids': ids % 2,
    'lengths': np.full(2, samples if 'samples' in specs else length),
    'samples': rng.normal(0, 1000, [2, samples]),
  }

  def Value(name: str, spec: tf.TensorSpec) -> np.ndarray:
    shape = [n or (length if i else 2) for i, n in enumerate(spec.shape)]
    if name in named or spec.dtype in (tf.int32, tf.int64):
      return named.get(name, np.resize(ids, shape))
    return rng.randint(256, size=shape) if spec.dtype.is_integer else rng.randn(*shape)

  return {k: Value(k, x).astype(x.dtype.as_numpy_dtype) for k, x in specs.items()}


def Outputs(
  task: Any, theta: core.NestedMap, subgraph: Any, feeds: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
  """Returns those that are floats, or all if none is."""
  with core.CallContext(is_eval=True, step=0):
    given = {name: tf.constant(x) for name, x in feeds.items()}
    outputs = task.CallWithTheta(theta, subgraph.fn, **given)
  floats = {k: x for k, x in outputs.items() if x.dtype.is_floating}
  return {k: np.asarray(x, np.float32) for k, x in (floats or outputs).items()}
