"""Every specimen, under every rewrite."""

import copy

import pytest
import tensorflow as tf
from rewrite_toys import P

import layer_specimens
from lingo import core, layers, rewrites, testing
from lingo.config import params as params_lib

pytestmark = pytest.mark.slow


def Root(cls, specimen, **fields):
  return P(cls, select=specimen.params.cls.__name__, **fields)


def Smooth(specimen):
  """Rounding can flip a ReLU, and so move a tiny layer's gradient by any amount."""
  leaves = params_lib.Leaves(specimen.params).items()
  kinks = [key for key, x in leaves if isinstance(x, str) and x == 'RELU']
  smooth = copy.copy(specimen)
  smooth.params = specimen.params.Copy().Set(**dict.fromkeys(kinks, 'SWISH'))
  return smooth


def Each(specimen):
  """Yields lists of the rewrites that apply to a specimen."""
  model = core.BuildModel(specimen.params, dry=True)
  inner = list(model.Layers())[1:]
  same = [[Root(rewrites.Recompute, specimen)], [P(rewrites.Outline, select='**')]]
  if inner:
    same.append(
      [
        P(
          rewrites.Expand,
          select=[type(x).__name__ for x in model.Layers() if x.children.Flatten()],
        )
      ]
    )
  if any(type(x) is layers.ProjectionLayer for x in inner):
    same.append(
      [
        P(
          rewrites.Replace,
          select=[f'**.{x.path}' for x in inner if type(x) is layers.ProjectionLayer],
          new_class=layers.SlicedProjectionLayer,
        )
      ]
    )
  if any(type(x) is layers.MultiHeadedAttention for x in inner):
    same.append(
      [
        P(
          rewrites.Replace,
          select='MultiHeadedAttention',
          new_class=layers.FusedAttention,
        )
      ]
    )
  if isinstance(model, layers.StackedTransformerLayers):
    same.append([P(rewrites.RecomputeCheckpoints, select='**.x_layers[*]')])
    same.append([P(rewrites.Outline, select='**.x_layers[*]', loop=True)])
  yield from same
  for dtype, level in (
    (tf.bfloat16, 1),
    (tf.bfloat16, 2),
    (tf.float16, 1),
    (tf.float16, 2),
  ):
    yield [P(rewrites.Precision, dtype=dtype, level=level)]
  together = [p for (p,) in same if p.select != '**']
  yield [
    *together,
    Root(rewrites.Outline, specimen),
    P(rewrites.Precision, dtype=tf.float16),
  ]


@pytest.mark.parametrize('specimen', layer_specimens.SPECIMENS, ids=str)
def test_each_and_all(specimen):
  specimen = Smooth(specimen)
  *singles, together = Each(specimen)
  for listed in singles:
    # A Replace has other weights, so it is compared eagerly with its own graph.
    check = 'function' if listed[0].cls is rewrites.Replace else 'rewrites'
    testing.CheckSpecimen(specimen, [check], listed)
  testing.CheckSpecimen(specimen, ['eager', 'rewrites'], together)
