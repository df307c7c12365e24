"""`BaseLayer`: a node of a model, and a pure function of `theta` and its inputs."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import tensorflow as tf

from lingo import config, errors
from lingo.config import params as params_lib
from lingo.config import paths
from lingo.core import building, context, initializers, intercept, noise, weights
from lingo.core.nested_map import NestedMap

_MOST_IN_A_STACK = 2048
_NO_NOISE = noise.WeightNoise()
_INHERITED = (
  'dtype',
  'fprop_dtype',
  'random_seed',
  'params_init',
  'is_inference',
  'skip_lp_regularization',
  'vn',
)


class _LayerMeta(abc.ABCMeta):
  """Runs the steps of construction that come before and after `__init__`."""

  def __call__(cls: Any, params: Any, *args: Any, **kwargs: Any) -> Any:
    pending = building.GetPending()
    site, is_root = pending.site, pending.site is None
    rewrites = [
      p.Instantiate() for p in (*cls._Rewrites(params, is_root), *pending.rewrites)
    ]
    rewrites.sort(key=lambda rewrite: rewrite.ORDER)
    if site is None:
      site = building.Site(building.Build(pending.dry, rewrites))
    elif rewrites:
      site = dataclasses.replace(site, rewrites=[*rewrites, *site.rewrites])
      for rewrite in rewrites:
        rewrite.scope = site.path
    layer = cls.__new__(cls)
    layer._site = site
    try:
      with building.SetPending(building.Pending(inside=layer)):
        layer.__init__(params, *args, **kwargs)
        layer._CreateLayerVariables()
    except Exception as e:
      intercept.Blame(e, layer)
      raise
    if not is_root:
      site.build.nested += [(layer, rewrite) for rewrite in rewrites]
    else:
      if pending.inside and any(w.trainable for w in layer.Weights()):
        raise errors.ConfigError(
          f'{type(pending.inside).__name__} instantiates a {cls.__name__} itself, whose '
          'weights would be neither trained nor saved. Use CreateChild.'
        )
      layer._FinishBuild()
    return layer


class BaseLayer(config.Configurable, metaclass=_LayerMeta):
  """Subclasses define `Params`, make children in `__init__` and weights in
  `_CreateLayerVariables`, and compute in methods whose first argument is `theta`.

  Attributes:
    MIXES_DTYPES: Set by a class whose own methods use `lingo.core.ops`, and so accept
      any mix of float dtypes. It does not pass to the methods of a subclass.
    UNNAMED_CHILDREN: Children that add no level to Lingvo-style variable names.
    UNNAMED: Whether this layer adds none.
    placements: What `PlaceLayer` has assigned: by method, and under '' for all.
    call_wrappers: What rewrites put around its calls, innermost first.
    sequence_runner: What a rewrite puts in the place of its `CallInSequence`.
  """

  MIXES_DTYPES: ClassVar[bool] = False
  UNNAMED_CHILDREN: ClassVar[tuple[str, ...]] = ()
  UNNAMED: ClassVar[bool] = False

  _site: building.Site

  def __init_subclass__(cls, **kwargs: Any) -> None:
    super().__init_subclass__(**kwargs)
    intercept.InterceptMethods(cls)

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('name', '', 'Its part of Lingvo-style variable names. Default: its key.')
    p.Define('dtype', tf.float32, 'The dtype of its weights.')
    p.Define('fprop_dtype', None, 'If set, theta and inputs are cast to it.')
    p.Define('random_seed', None, 'Seeds initial weights and dropout. None means 0.')
    p.Define('params_init', initializers.Default(), 'The WeightInit of its weights.')
    p.Define('is_inference', None, 'Whether it always runs in evaluation mode.')
    p.Define('skip_lp_regularization', None, 'Whether L1 and L2 penalties skip it.')
    p.Define('vn', noise.WeightNoise(), 'The noise on its weights in training.')
    return p

  @classmethod
  def _Rewrites(
    cls, params: config.Params, is_root: bool
  ) -> Sequence[config.InstantiableParams]:
    """The rewrites that `params` asks for."""
    return ()

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    if 'num_layers' in params and isinstance(params.num_layers, int):
      errors.RequireAtMost('num_layers', params.num_layers, _MOST_IN_A_STACK)
    vn = getattr(self.params, 'vn', None)
    noise.Check(vn)
    self._site.build.has_noise |= noise.IsOn(vn, 'global_vn') or noise.IsOn(
      vn, 'per_step_vn'
    )
    self._children = NestedMap()
    self._helpers = NestedMap()  # Children that are no layers, such as schedules.
    self._weights: dict[str, weights.Weight | str] = {}
    self.placements: dict[str, context.Placement] = {}
    self.call_wrappers: list[intercept.CallWrapper] = []
    self.sequence_runner: Callable[..., Any] | None = None

  def _CreateLayerVariables(self) -> None:
    """Subclasses call `CreateVariable` here."""

  def __getattr__(self, name: str) -> Any:
    children = {**vars(self).get('_children', {}), **vars(self).get('_helpers', {})}
    if name in children:
      return children[name]
    if isinstance(
      getattr(type(self), name, None), property | functools.cached_property
    ):
      return object.__getattribute__(self, name)  # Raises the property's own error.
    hint = '' if name.startswith('_') else errors.Suggest(name, children, 0)
    raise AttributeError(
      f'{type(self).__name__} has no child or attribute {name!r}.{hint}'
    )

  def __repr__(self) -> str:
    return f'<{type(self).__name__} {self.path or "(root)"}>'

  # Building.

  def CreateChild(self, name: str, params: config.InstantiableParams) -> None:
    """A child that is no layer, such as a schedule or a tokenizer, has an empty theta."""
    self._CheckUnused(name)
    if _IsHelper(params):
      self._helpers[name] = params.Instantiate()
    else:
      self._children[name] = self._BuildChild(name, params)

  def CreateChildren(self, name: str, params: Any) -> None:
    """Creates a list or dict of children, nested to any depth."""
    self._CheckUnused(name)
    nested = NestedMap.FromNestedDict(
      {name: list(params) if isinstance(params, tuple) else params}
    )
    if nested.Flatten() and all(map(_IsHelper, nested.Flatten())):
      self._helpers.update(nested.Transform(lambda p: p.Instantiate()))
    else:
      self._children.update(nested.TransformWithKey(self._BuildChild))

  def CreateVariable(
    self, name: str, var_params: config.Params, trainable: bool = True
  ) -> None:
    """Creates the weight `theta.<name>` from `WeightParams`."""
    self._CheckUnused(name)
    initializers.Check(var_params.init)
    path = paths.Join(self.path, name)
    if not all(hasattr(n, '__index__') and n > 0 for n in var_params.shape):
      raise errors.ConfigError(
        f'The weight {path} would have the shape {var_params.shape}. '
        'A size of its layer is unset or not a positive whole number.'
      )
    shape = tuple(int(n) for n in var_params.shape)
    seed = self.params.random_seed
    skips = weights.SKIP_LP_REGULARIZATION in var_params.collections
    weight = weights.Weight(
      path=path,
      name=f'{self._Scope()}/{name}/var'.lstrip('/'),
      owner=self,
      shape=shape,
      dtype=tf.as_dtype(var_params.dtype),
      trainable=trainable,
      initial_value=functools.partial(
        initializers.Draw, var_params.init, shape, seed, path
      ),
      regularize=not (skips or self.params.skip_lp_regularization),
      is_table=weights.TABLE in var_params.collections,
      axes=var_params.axes and tuple(var_params.axes),
    )
    if shared_name := var_params.shared_name or self._SharedName(weight):
      weight = self._site.build.shared.setdefault(shared_name, weight)
      if not var_params.shared_name:
        self._site.build.holders.setdefault(weight, []).append((path, self))
      if weight.shape != shape:
        raise errors.ConfigError(
          f'{path} {shape} cannot share {weight.path}, of shape {weight.shape}.'
        )
    self._weights[name] = weight

  def _SharedName(self, weight: weights.Weight) -> str | None:
    """New weights at or below this layer that get the same name here are one weight."""
    return self.parent._SharedName(weight) if self.parent else None

  def AliasVariable(self, name: str, target: str) -> None:
    """Makes `theta.<name>` the weight at the path `target`, which may be built later.

    The path is tried from this layer, then from each layer around it.
    """
    self._CheckUnused(name)
    self._weights[name] = target

  def _CheckUnused(self, name: str) -> None:
    if self._site.build.finished:
      raise errors.ConfigError(f'{name!r} is created after {self} was built.')
    if name in self._children or name in self._weights or name in self._helpers:
      raise errors.ConfigError(f'{self} already has a child or weight {name!r}.')

  def _BuildChild(self, key: str, params: config.InstantiableParams) -> 'BaseLayer':
    if not isinstance(params, config.InstantiableParams) or _IsHelper(params):
      raise errors.ConfigError(
        f'The child {key!r} needs the Params of a layer, but got {params!r}.'
      )
    p = Inherit(self.params, config.Params.Copy(params))
    p.name = p.name or key.replace('[', '_').replace(']', '').replace('.', '_')
    path, named = paths.Join(self.path, key), key not in self.UNNAMED_CHILDREN
    scope = self._Scope()
    if (
      outer := self._child_variable_scope_override().get(key.partition('[')[0])
    ) is not None:
      scope = '/'.join(filter(None, [self._site.scope, *map(str, outer)]))
    site = building.Site(
      self._site.build, self, path, scope, named, self._site.rewrites
    )
    return building.BuildAt(site, p)

  def _child_variable_scope_override(self) -> dict[str, list[str]]:
    """By child, what stands for this layer's name in Lingvo-style variable names."""
    return {}

  def _Scope(self) -> str:
    if self.UNNAMED or not self._site.named:
      return self._site.scope
    return f'{self._site.scope}/{self.params.name or type(self).__name__}'.lstrip('/')

  def _FinishBuild(self) -> None:
    build = self._site.build
    building.FinishRewrites(self)
    build.finished = True
    for weight in self.Weights():  # Also finds any alias that leads nowhere.
      if not build.dry:
        weight.Materialize()

  # The tree.

  @property
  def path(self) -> str:
    """Its place in the root's theta, such as `stack.x_layers[0]`. The root's is ''."""
    return self._site.path

  @property
  def parent(self) -> 'BaseLayer | None':
    return self._site.parent

  @property
  def children(self) -> NestedMap:
    return self._children

  def GetDescendant(self, path: str) -> 'BaseLayer':
    found = {layer.path: layer for layer in self.Layers()}
    full = paths.Join(self.path, path)
    if full not in found:
      raise errors.ConfigError(
        f'There is no layer {full!r}.{errors.Suggest(full, found)}'
      )
    return found[full]

  def Layers(self) -> Iterator['BaseLayer']:
    """Yields this layer and all below it, parents first, in the order of creation."""
    yield self
    for name, group in self._children.items():
      for child in NestedMap({name: group}).Flatten():
        yield from child.Layers()

  def OwnWeights(self) -> dict[str, weights.Weight]:
    """The weights directly in this layer's theta, aliases included, by key."""
    return {name: self._Resolve(name) for name in self._weights}

  def Weights(self) -> list[weights.Weight]:
    """Every weight in this layer's theta. A shared one is listed once."""
    found = (w for layer in self.Layers() for w in layer.OwnWeights().values())
    return list(dict.fromkeys(found))

  def _Resolve(self, name: str) -> weights.Weight:
    target = self._weights[name]
    if not isinstance(target, str):
      return target
    layer_path, _, key = target.rpartition('.')
    start: BaseLayer | None = self
    while start:
      for layer in start.Layers():
        found = (
          layer.path == paths.Join(start.path, layer_path) and key in layer._weights
        )
        if found and (layer, key) != (self, name):
          return layer._Resolve(key)
      start = start.parent
    raise errors.ConfigError(
      f'{self} shares the weight {target!r}, which does not exist.'
    )

  # Calling.

  def MapWeights(self, fn: Callable[[weights.Weight], Any]) -> NestedMap:
    """Returns a theta that holds `fn(weight)` in the place of each weight."""
    theta = self._children.Transform(lambda child: child.MapWeights(fn))
    theta.update(self._helpers.Transform(lambda _: NestedMap()))
    theta.update({name: fn(w) for name, w in self.OwnWeights().items()})
    return theta

  @property
  def vars(self) -> NestedMap:
    """Its variables; in a dry build, their `tf.TensorSpec`s."""
    if self._site.build.dry:
      return self.MapWeights(lambda w: w.spec if w.variable is None else w.variable)
    return self.MapWeights(weights.Weight.Materialize)

  @property
  def theta(self) -> NestedMap:
    """Its part of the theta that the running call was given, else its variables."""
    frame: context.Context | None = context.Current()
    while frame and frame.layer:
      if frame.layer is self:
        return frame.theta
      above = f'{frame.layer.path}.'.lstrip('.')
      if frame.layer._site.build is self._site.build and self.path.startswith(above):
        return frame.theta.GetItem(self.path.removeprefix(above))
      frame = frame.caller
    return self.vars

  @property
  def do_eval(self) -> bool:
    return bool(self.params.is_inference) or context.Current().is_eval

  def FProp(self, theta: NestedMap, *args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError(f'{type(self).__name__} does not define FProp.')

  def FPropDefaultTheta(self, *args: Any, **kwargs: Any) -> Any:
    return self.FProp(self.theta, *args, **kwargs)

  def CallInSequence(
    self,
    theta: NestedMap,
    name: str,
    call: Callable[..., Any],
    carry: Any,
    *shared: Any,
  ) -> Any:
    """Passes `carry` through the list of children `name`.

    Each step is `carry = call(child, child_theta, carry, *shared)`; `call` must get every
    tensor from its arguments. Unlike a plain loop, rewrites can group or roll up this one.
    """
    if runner := self.sequence_runner or context.Current().sequence_runner:
      return runner(theta, name, call, carry, *shared)
    for child, child_theta in zip(self._children[name], theta[name], strict=True):
      carry = call(child, child_theta, carry, *shared)
    return carry

  def UpdateVariable(self, name: str, value: tf.Tensor) -> None:
    """Asks the training step to give the untrainable weight `name` a new value."""
    weight = self._Resolve(name)
    if weight.trainable:
      raise errors.ConfigError(
        f'{weight.path} is trainable: only a learner updates it.'
      )
    layer_path, _, key = weight.path.rpartition('.')
    context.Emit(
      'update', key, (tf.stop_gradient(tf.cast(value, weight.dtype)),), layer_path
    )

  def PostTrainingStepUpdate(self) -> Any:
    """Runs after each training step has been committed; it may assign variables."""
    for child in self._children.Flatten():
      child.PostTrainingStepUpdate()


def Inherit(parent: config.Params, child: Any) -> Any:
  """Gives `child` the parent's value of each inherited field that it leaves alone."""
  fields = params_lib.FieldsOf(child)
  for name in (name for name in _INHERITED if name in fields):
    field, own = fields[name], parent.Get(name)
    if name == 'vn':  # Its default is edited in place, so only its values can tell.
      is_unset, differs = field.value == _NO_NOISE, own != field.value
    else:
      is_unset, differs = (
        repr(field.value) == repr(field.default),
        repr(own) != repr(field.value),
      )
    if is_unset and differs and not field.flag:
      child.Set(**{name: own.Copy() if isinstance(own, config.Params) else own})
  return child


def _IsHelper(params: Any) -> bool:
  cls = params.cls if isinstance(params, config.InstantiableParams) else None
  return isinstance(cls, type) and not issubclass(cls, BaseLayer)


intercept.InterceptMethods(BaseLayer)
