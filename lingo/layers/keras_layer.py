"""Keras layers and models as pure lingo layers."""

import functools
import random
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from lingo import config, core, errors
from lingo.config import names
from lingo.core import NestedMap, keys
from lingo.layers import keras_calls, keras_tree


class _KerasPart(core.BaseLayer):
  """Stands for one Keras layer, with a child for each layer inside it.

  Attributes:
    keras_layer: That layer. Its variables hold the initial values, and never change.
  """

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    self.keras_layer = self._GetKerasLayer()
    self._is_dropout = (
      type(self.keras_layer) is keras_tree.ImportKeras().layers.Dropout
      and self.keras_layer.noise_shape is None
    )
    self._sublayers, self._variables = keras_tree.Parts(self.keras_layer)
    self._dtypes = {key: tf.as_dtype(v.dtype) for key, v in self._variables.items()}
    for key, layer in self._sublayers.items():
      cls = _PartClass(layer.__class__, keras_tree.Describe(layer))
      self.CreateChild(key, cls.Params())

  def _GetKerasLayer(self) -> Any:
    assert self.parent
    return self.parent._sublayers[self.path.rpartition('.')[2]]

  def _CreateLayerVariables(self) -> None:
    for key, variable in self._variables.items():
      described = core.WeightParams(
        variable.shape, dtype=self._dtypes[key], shared_name=f'keras {id(variable)}'
      )
      self.CreateVariable(key, described, variable.trainable)
      self.OwnWeights()[key].initial_value = variable.numpy

  def _Below(
    self, values: NestedMap
  ) -> Iterator[tuple[Any, core.BaseLayer, NestedMap]]:
    """Yields each Keras layer inside, nearest first, with what runs it and its theta."""
    found = [(x, self.children[key], values[key]) for key, x in self._sublayers.items()]
    yield from found
    for _, child, child_theta in found:
      if isinstance(child, _KerasPart):
        yield from child._Below(child_theta)

  def _Values(self, tree: NestedMap) -> Iterator[tuple[Any, str, Any, tf.Tensor]]:
    """Yields the holder, the key, the Keras variable and the value of every weight."""
    for _, part, values in [(None, self, tree), *self._Below(tree)]:
      for key, variable in getattr(part, '_variables', {}).items():
        value = tf.cast(tf.convert_to_tensor(values[key]), part._dtypes[key])
        yield part, key, variable, value

  def Call(
    self, theta: NestedMap, inputs: Any, masks: list[Any], training: bool
  ) -> tuple[Any, list[Any]]:
    """`inputs` is `(args, kwargs)`. Returns the outputs and their masks."""
    layer, (args, kwargs) = self.keras_layer, keras_calls.WithMasks(inputs, masks)
    if self._is_dropout and training and layer.rate:
      # Keras's masks would change under XLA, and with how the batch is split.
      x, keep_prob = (
        tf.cast(args[0] if args else kwargs['inputs'], layer.compute_dtype),
        1 - layer.rate,
      )
      keep = core.KeepMask(core.GetShape(x), keep_prob)
      return tf.where(keep, x / keep_prob, tf.zeros_like(x)), masks[:1]
    routes = [
      (x, functools.partial(_Route, x, child, child_theta, training))
      for x, child, child_theta in self._Below(theta)
    ]
    values = list(self._Values(theta))
    scope = keras_calls.Scope((variable, value) for _, _, variable, value in values)
    given = dict(scope.state_mapping)
    with scope, keras_calls.Diverting(routes):
      outputs = layer(*args, training=training, **kwargs)
    for part, key, variable, _ in values:
      if (now := scope.get_current_value(variable)) is not given[id(variable)]:
        part.UpdateVariable(key, now)
    if scope.losses:
      core.AddAuxLoss('keras_loss', sum(map(tf.reduce_sum, scope.losses)), 1.0)
    return outputs, keras_calls.Masks(outputs)

  def PostTrainingStepUpdate(self) -> None:
    super().PostTrainingStepUpdate()
    for key, weight in self.OwnWeights().items():
      if weight.trainable and (constraint := self._variables[key].constraint):
        weight.variable.assign(constraint(weight.variable))


def _Route(
  layer: Any,
  child: Any,
  theta: NestedMap,
  outer_training: bool,
  /,
  *args: Any,
  **kwargs: Any,
) -> Any:
  """Makes a Keras layer's call of `layer` a call of `child`, which rewrites can reach."""
  training = kwargs.pop('training', None)
  training = outer_training if training is None else training
  if isinstance(child, _KerasPart):
    inputs = args, kwargs
    outputs, masks = child.Call(theta, inputs, keras_calls.Masks(inputs), training)
    return keras_calls.WithMasks(outputs, masks)
  mask = kwargs.pop('mask', None)
  with core.SetEval(not training):  # It was replaced by one of lingo's own.
    outputs = child.FProp(theta, *args, **kwargs)
  if mask is None and args:
    mask = keras_calls.Masks(args)[0]
  if mask is not None and layer.supports_masking and tf.is_tensor(outputs):
    return keras_calls.WithMasks(outputs, [layer.compute_mask(args[0], mask)])
  return outputs


@functools.cache
def _PartClass(keras_class: type, description: str = '') -> Any:
  """A class that selectors know by the Keras class's name, and its bases' by theirs.

  Layers that may compute different things get different classes, so that `Outline` tells
  them apart.
  """
  if description:
    base = _PartClass(keras_class)
  elif keras_class is keras_tree.ImportKeras().Layer:
    base = _KerasPart
  else:
    layer_class = keras_tree.ImportKeras().Layer
    base = _PartClass(
      next(b for b in keras_class.__bases__ if issubclass(b, layer_class))
    )
  made = type(base)(keras_class.__name__, (base,), {})
  del names.CONFIGURABLE[made.__name__][made.__module__]  # No config can name it.
  return made


class KerasLayer(_KerasPart):
  """Any Keras 3 layer or model: its weights are theta, and its state a side output."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define(
      'make', None, 'A Keras class, or a function that returns a layer or model.'
    )
    p.Define('kwargs', {}, 'The arguments of `make`.')
    p.Define('input_shapes', [], 'To build it: the shape of each argument of its call.')
    p.Define('input_dtypes', [], 'Their dtypes. Default: float32.')
    return p

  def _GetKerasLayer(self) -> Any:
    p, keras = self.params, keras_tree.ImportKeras()
    if not callable(p.make) or isinstance(p.make, keras.Layer):
      raise errors.ConfigError(
        f'`make` needs a Keras class, or a function that returns a layer; got {p.make!r}.'
      )
    dtypes = p.input_dtypes or ['float32'] * len(p.input_shapes)
    if len(dtypes) != len(p.input_shapes) or not all(
      isinstance(shape, list | tuple) for shape in p.input_shapes
    ):
      raise errors.ConfigError(
        'input_shapes is a list of shapes, such as [(None, 8)], and input_dtypes has a '
        f'dtype for each or is empty; got {p.input_shapes} and {p.input_dtypes}.'
      )
    state = random.getstate()  # Keras draws its initialisers' seeds from here.
    random.seed(keys.Digest(f'{p.random_seed or 0} {self.path}'))
    try:
      with tf.init_scope():
        layer = p.make(**p.kwargs)
        if not isinstance(layer, keras.Layer):
          raise errors.ConfigError(
            f'`make` returned {layer!r}, which is no Keras layer.'
          )
        if p.input_shapes:
          dtypes = [tf.as_dtype(dtype).name for dtype in dtypes]
          layer(*map(keras.KerasTensor, p.input_shapes, dtypes))
    finally:
      random.setstate(state)
    if not layer.built:
      raise errors.ConfigError(
        f'The Keras layer {layer.name} is not built. Give its input_shapes, such as '
        '[(None, 8)].'
      )
    return layer

  def FProp(self, theta: NestedMap, *args: Any, **kwargs: Any) -> Any:
    """Takes what the Keras layer takes. `training` defaults to lingo's mode."""
    training = kwargs.pop('training', not self.do_eval)
    inputs = tf.nest.map_structure(
      lambda x: tf.convert_to_tensor(x) if hasattr(x, '__array__') else x,
      (args, kwargs),
    )
    return self.Call(theta, inputs, keras_calls.Masks(inputs), training)[0]

  def Call(self, theta: NestedMap, *args: Any, **kwargs: Any) -> tuple[Any, list[Any]]:
    penalties = {
      id(variable): variable.regularizer(value)
      for part, _, variable, value in self._Values(theta)
      if variable.trainable and variable.regularizer and _Top(part) is self
    }
    if penalties:
      core.AddAuxLoss('keras_regularization', sum(penalties.values()), 1.0)
    return super().Call(theta, *args, **kwargs)


def _Top(part: Any) -> KerasLayer:
  return part if isinstance(part, KerasLayer) else _Top(part.parent)
