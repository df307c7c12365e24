"""A specimen that has been built, as functions from tensors to named tensors."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import config, core
from lingo.core import keys
from lingo.testing import specimens

Tensors = dict[str, tf.Tensor]


class _Holder(core.BaseLayer):
  """Makes the specimen a child called `layer`, since rewrites apply to children."""

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    self.CreateChild('layer', params.layer)

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('layer', None, 'The specimen.')
    return p

  def FProp(self, theta: core.NestedMap, method: str, arguments: Any) -> Any:
    args, kwargs = arguments
    return getattr(self.layer, method)(theta.layer, *args, **kwargs)


class Subject:
  """A layer under test, with its weights and inputs.

  Attributes:
    values: By path, weights that are moved off their initial values, where a bias or a
      scale would have no effect.
    inputs: A tensor for each placeholder.
  """

  def __init__(
    self, specimen: specimens.Specimen, rewrites: Sequence[config.InstantiableParams]
  ) -> None:
    self.specimen, self.rewrites = specimen, rewrites
    self.model = core.BuildModel(_Holder.Params().Set(layer=specimen.params), rewrites)
    self.weights = {weight.path: weight for weight in self.model.Weights()}
    self.values = {path: _Moved(weight) for path, weight in self.weights.items()}
    self.inputs = specimen.Draw()

  def Call(
    self, values: Mapping[str, Any], inputs: Sequence[Any], is_eval: bool = False
  ) -> Tensors:
    """Returns the outputs and side outputs."""
    theta = self.model.MapWeights(lambda weight: values[weight.path])
    with core.CallContext(is_eval=is_eval, step=1, seed=0) as side:
      result = self.model.FProp(theta, self.specimen.method, self.specimen.Fill(inputs))
    found = {
      'aux loss': side.aux_losses,
      'metric': side.metrics,
      'update': side.updates,
    }
    named = _Named('output', result)
    for kind, structure in found.items():
      named |= _Named(kind, structure)
    return named

  def Sources(self, values: Mapping[str, Any], inputs: Sequence[Any]) -> Tensors:
    """The tensors that have gradients: trainable weights, and `Floats`."""
    kinds = enumerate(self.specimen.placeholders)
    return {path: values[path] for path, w in self.weights.items() if w.trainable} | {
      f'input {i}': inputs[i] for i, x in kinds if isinstance(x, specimens.Floats)
    }

  def Everything(self, values: Mapping[str, Any], inputs: Sequence[Any]) -> Tensors:
    """Returns the results of training and of evaluation, and the gradients."""
    sources = self.Sources(values, inputs)
    with tf.GradientTape(watch_accessed_variables=False) as tape:
      tape.watch(sources)
      results = self.Call(values, inputs)
      loss = sum((tf.reduce_sum(term) for term in LossTerms(results)), tf.zeros([]))
    grads = tape.gradient(loss, sources)
    for key, x in sources.items():
      grad = tf.zeros_like(x) if grads[key] is None else grads[key]
      results[f'gradient of {key}'] = tf.convert_to_tensor(grad)
    evaluated = self.Call(values, inputs, is_eval=True)
    return results | {f'{key} in evaluation': x for key, x in evaluated.items()}

  @functools.cached_property
  def expected(self) -> Tensors:
    """`Everything`, computed eagerly."""
    return self.Everything(self.values, self.inputs)


def LossTerms(results: Tensors) -> list[tf.Tensor]:
  """The differentiable results, each element under a weight that its place decides."""
  return [
    tf.reshape(tf.cast(x, tf.float32), [-1]) * _Probe(tf.size(x), keys.Digest(key) % 97)
    for key, x in results.items()
    if key.startswith(('output', 'aux loss')) and x.dtype.is_floating
  ]


def _Probe(size: tf.Tensor, offset: int) -> tf.Tensor:
  place = (tf.range(size) + offset) % 1009
  return tf.cast(place * place * 31 % 1009, tf.float32) / 504 - 1


def _Named(name: str, structure: Any) -> Tensors:
  if isinstance(structure, Mapping):
    parts = [_Named(f'{name}.{key}', x) for key, x in structure.items()]
  elif isinstance(structure, list | tuple):
    parts = [_Named(f'{name}[{i}]', x) for i, x in enumerate(structure)]
  else:
    return {} if structure is None else {name: tf.convert_to_tensor(structure)}
  return {key: x for part in parts for key, x in part.items()}


def _Moved(weight: core.Weight) -> tf.Tensor:
  value = tf.convert_to_tensor(weight.variable)
  if not value.dtype.is_floating:
    return value
  rng = np.random.RandomState(keys.Digest(weight.path) % 2**32)
  return value + tf.cast(rng.uniform(-0.2, 0.2, weight.shape), value.dtype)
