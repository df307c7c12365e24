"""`lingvo.core.plot`. It needs the `plots` extra."""

import functools
import io
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import core, errors
from lingo.compat import _refusals, cluster_factory
from lingo.core import context

__all__ = [
  'AddImage',
  'AddPlot',
  'AddScatterPlot',
  'Curve',
  'FigureToSummary',
  'Image',
  'MatplotlibFigureSummary',
  'Scatter',
  'ToUnicode',
]
__getattr__ = _refusals.ForModule(__name__, __all__)


def ToUnicode(text: str | bytes) -> str:
  return text.decode(errors='replace') if isinstance(text, bytes) else text


def _Label(
  axes: Any,
  title: str = '',
  xlabel: str = '',
  ylabel: str = '',
  fontsize: Any = 'small',
  xlim: Any = None,
  ylim: Any = None,
  suppress_xticks: bool = False,
  suppress_yticks: bool = False,
  **rest: Any,
) -> dict[str, Any]:
  """Returns the options that are not about labels."""
  for put, text in (
    (axes.set_title, title),
    (axes.set_xlabel, xlabel),
    (axes.set_ylabel, ylabel),
  ):
    put(ToUnicode(text), size=fontsize, parse_math=False)
  limits = {'xlim': xlim, 'ylim': ylim}
  ticks: Any = {
    'xticks': [] if suppress_xticks else None,
    'yticks': [] if suppress_yticks else None,
  }
  axes.set(**{name: x for name, x in (limits | ticks).items() if x is not None})
  return rest


def AddPlot(unused_fig: Any, axes: Any, data: Any, **options: Any) -> None:
  axes.plot(data, **_Label(axes, **options))


def AddScatterPlot(
  unused_fig: Any, axes: Any, xs: Any, ys: Any, **options: Any
) -> None:
  axes.scatter(xs, ys, **_Label(axes, **options))


def AddImage(
  fig: Any,
  axes: Any,
  data: Any,
  cmap: str = 'bone_r',
  clim: Any = None,
  show_colorbar: bool = True,
  **options: Any,
) -> None:
  style = {'origin': 'lower', 'aspect': 'auto', 'interpolation': 'nearest'}
  drawn = axes.imshow(data, cmap=cmap, **style | _Label(axes, **options))
  if clim is not None:
    drawn.set_clim(clim)
  if show_colorbar:
    fig.colorbar(drawn, ax=axes)


def _Figure(figsize: Sequence[float]) -> Any:
  return errors.ImportExtra('matplotlib.figure', 'plots').Figure(figsize, dpi=100)


def _Png(fig: Any) -> bytes:
  fig.savefig(file := io.BytesIO(), format='png')
  return file.getvalue()


class MatplotlibFigureSummary:
  """A figure for each of a batch's first rows. It is drawn only when it is written."""

  def __init__(
    self,
    name: str,
    figsize: Sequence[float] = (8, 10),
    max_outputs: int = 3,
    subplot_grid_shape: Sequence[int] | None = None,
    gridspec_kwargs: dict[str, Any] | None = None,
    plot_func: Callable[..., Any] = AddImage,
    shared_subplot_kwargs: dict[str, Any] | None = None,
  ) -> None:
    self._name, self._size, self._most = name, figsize, max_outputs
    self._grid, self._grid_options = subplot_grid_shape, gridspec_kwargs or {}
    self._draw, self._shared = plot_func, shared_subplot_kwargs or {}
    self._draws: list[Callable[..., Any]] = []
    self._tensors: list[list[tf.Tensor]] = []

  def __enter__(self) -> 'MatplotlibFigureSummary':
    return self

  def __exit__(self, kind: Any, *unused: Any) -> None:
    if kind is None:
      self.Finalize()

  def AddSubplot(
    self, tensor_list: Sequence[Any], plot_func: Any = None, **kwargs: Any
  ) -> None:
    self._draws.append(
      functools.partial(plot_func or self._draw, **self._shared | kwargs)
    )
    self._tensors.append([tf.convert_to_tensor(x)[: self._most] for x in tensor_list])

  def FinalizeImage(self) -> tf.Tensor:
    """Returns the pictures as uint8 `[rows, height, width, 3]`."""

    def Render(*flat: np.ndarray) -> np.ndarray:
      return self._Render(tf.nest.pack_sequence_as(self._tensors, flat))

    pictures = tf.numpy_function(Render, tf.nest.flatten(self._tensors), tf.uint8)
    return tf.ensure_shape(pictures, [None, None, None, 3])

  def Finalize(self) -> Any:
    if not cluster_factory.Current().add_summary:
      return None
    if (
      context.Current().step is None
      and not tf.compat.v1.executing_eagerly_outside_functions()
    ):
      return tf.compat.v1.summary.image(self._name, self.FinalizeImage(), self._most)
    core.AddSummary(
      self._name,
      self._tensors,
      lambda tag, arrays, step: tf.summary.image(
        tag, self._Render(arrays), step, self._most
      ),
    )
    return None

  def _Render(self, arrays: list[list[np.ndarray]]) -> np.ndarray:
    pictures = []
    for row in range(len(arrays[0][0])):
      fig = _Figure(self._size)
      grid = fig.add_gridspec(
        *self._grid or (len(self._draws), 1), **self._grid_options
      )
      for i, (draw, given) in enumerate(zip(self._draws, arrays, strict=True)):
        draw(fig, fig.add_subplot(grid[i]), *(x[row] for x in given))
      pictures.append(tf.io.decode_png(_Png(fig), 3).numpy())
    return np.stack(pictures)


def FigureToSummary(name: str, fig: Any) -> Any:
  """Returns a `tf.compat.v1.Summary`, as a metric's `Summary` does."""
  width, height = map(round, fig.get_size_inches() * fig.dpi)
  summary = tf.compat.v1.Summary()
  picture = summary.Image(
    height=height, width=width, colorspace=4, encoded_image_string=_Png(fig)
  )
  summary.value.add(tag=f'{name}/image', image=picture)
  return summary


def _Drawn(
  name: str, figsize: Any, setter: Any, draw: Callable[[Any, Any], Any]
) -> Any:
  fig = _Figure(figsize)
  draw(fig, axes := fig.add_subplot())
  if setter:
    setter(fig, axes)
  return FigureToSummary(name, fig)


def Image(
  name: str, figsize: Any, image: Any, setter: Any = None, **kwargs: Any
) -> Any:
  options: dict[str, Any] = {'origin': 'upper', 'show_colorbar': False} | kwargs
  return _Drawn(name, figsize, setter, lambda f, a: AddImage(f, a, image, **options))


def Scatter(
  name: str, figsize: Any, xs: Any, ys: Any, setter: Any = None, **kwargs: Any
) -> Any:
  return _Drawn(
    name, figsize, setter, lambda f, a: AddScatterPlot(f, a, xs, ys, **kwargs)
  )


def Curve(
  name: str, figsize: Any, xs: Any, ys: Any, setter: Any = None, **kwargs: Any
) -> Any:
  return _Drawn(
    name, figsize, setter, lambda _, a: a.plot(xs, ys, '.-', **_Label(a, **kwargs))
  )
