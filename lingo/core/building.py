"""The state of a model under construction, and the hook through which rewrites enter."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

from lingo import config, errors
from lingo.config import paths
from lingo.core import selectors, weights

STRUCTURE, PRECISION, PLACEMENT, RECOMPUTATION, OUTLINING = range(5)


class Rewrite(config.Configurable):
  """Changes how a model is built or run, from outside it.

  Rewrites apply by `ORDER`, and within one order as listed. Those of a child task come
  before its parent's, and take that task for the root.

  Attributes:
    scope: The path of the task that lists it.
  """

  ORDER: ClassVar[int] = STRUCTURE
  scope = ''

  def BuildLayer(self, site: 'Site', params: Any, build: Callable[[Any], Any]) -> Any:
    """Returns the layer for `site`, given the finished config that its parent made."""
    return build(params)

  def Finish(self, root: Any) -> None:
    """Runs once the whole tree exists, and before its variables do."""

  def Settle(self, root: Any) -> None:
    """Runs after every rewrite's `Finish`, when it is known which weights are trained."""

  def Touched(self, root: Any) -> list[str]:
    """The paths of the layers that it changed, for `lingo verify`."""
    return []

  def Tolerance(self) -> float | None:
    """The relative change of outputs that it allows. None promises nothing."""
    return 1e-4


@dataclasses.dataclass
class Build:
  """What all layers of one tree share.

  Attributes:
    rewrites: Those of the root.
    nested: Those of child tasks, each with its task.
    holders: For a weight that layers above have made one, its other paths and layers.
    has_noise: Whether any layer's `vn` is on.
    has_summaries: Whether any call so far has asked for a summary.
  """

  dry: bool = False
  rewrites: Sequence[Rewrite] = ()
  shared: dict[str, weights.Weight] = dataclasses.field(default_factory=dict)
  holders: dict[weights.Weight, list[tuple[str, Any]]] = dataclasses.field(
    default_factory=dict
  )
  finished: bool = False
  has_noise: bool = False
  has_summaries: bool = False
  nested: list[tuple[Any, Rewrite]] = dataclasses.field(default_factory=list)
  replaced: dict[Any, Any] = dataclasses.field(
    default_factory=dict
  )  # New layer to old.


@dataclasses.dataclass(frozen=True)
class Site:
  """A layer's place in its tree.

  Attributes:
    scope: The Lingvo-style name of what encloses it.
    named: Whether the layer adds its own name to `scope`.
    rewrites: Those of the child tasks around it, the innermost first.
  """

  build: Build
  parent: Any = None
  path: str = ''
  scope: str = ''
  named: bool = True
  rewrites: Sequence[Rewrite] = ()


@dataclasses.dataclass(frozen=True)
class Pending:
  """Passes to the next layer that is instantiated what its `__init__` cannot take."""

  site: Site | None = None
  dry: bool = False
  rewrites: Sequence[config.InstantiableParams] = ()
  inside: Any = None


_PENDING: contextvars.ContextVar[Pending | None] = contextvars.ContextVar(
  'pending', default=None
)


def GetPending() -> Pending:
  return _PENDING.get() or Pending()


@contextlib.contextmanager
def SetPending(pending: Pending) -> Iterator[None]:
  token = _PENDING.set(pending)
  try:
    yield
  finally:
    _PENDING.reset(token)


def BuildModel(
  params: config.InstantiableParams,
  rewrites: Sequence[config.InstantiableParams] = (),
  dry: bool = False,
) -> Any:
  """Instantiates a layer as the root of a model.

  Args:
    params: The layer's config.
    rewrites: Applied in addition to any that a task lists in its config.
    dry: Whether to leave out the variables. The tree then has every path and shape,
      and takes no memory.
  """
  with SetPending(Pending(dry=dry, rewrites=rewrites)):
    return params.Instantiate()


def AttachFrozen(parent: Any, name: str, params: config.InstantiableParams) -> Any:
  """Gives `parent` a child that is never trained, such as a teacher. For `Finish`.

  The child is built as a tree apart, so only its own rewrites shape it.
  """
  if name in parent.children:
    raise errors.ConfigError(f'{parent} already has a child {name!r}.')
  site = Site(Build(dry=True), parent, paths.Join(parent.path, name), scope=name)
  child = parent.children[name] = BuildAt(site, params)
  for weight in child.Weights():
    weight.trainable = False
  FinishRewrites(child)
  return child


def OwnTree(root: Any) -> list[Any]:
  """The layers from `root` down, without those that `AttachFrozen` has added."""
  return [layer for layer in root.Layers() if BuildOf(layer) is BuildOf(root)]


def BuildOf(layer: Any) -> Build:
  return layer._site.build


def AllRewrites(root: Any) -> list[tuple[Any, Rewrite]]:
  """Returns each rewrite of a tree with the layer that lists it, in order."""
  build = BuildOf(root)
  found = [*build.nested, *((root, rewrite) for rewrite in build.rewrites)]
  return sorted(found, key=lambda pair: pair[1].ORDER)


def FinishRewrites(root: Any) -> None:
  for phase in 'Finish', 'Settle':
    for layer, rewrite in AllRewrites(root):
      with selectors.Inside(rewrite.scope):
        getattr(rewrite, phase)(layer)


def BuildAt(site: Site, params: config.InstantiableParams, first: int = 0) -> Any:
  """Builds a layer inside a tree, through the tree's rewrites from `first` on."""
  if first < len(rewrites := [*site.rewrites, *site.build.rewrites]):
    return rewrites[first].BuildLayer(
      site, params, lambda p: BuildAt(site, p, first + 1)
    )
  with SetPending(Pending(site=site)):
    return params.Instantiate()
