"""A specimen of each public layer. A `name` tells apart those of one class."""

import numpy as np
import tensorflow as tf

from lingo import layers
from lingo.core import NestedMap
from lingo.tasks import bert
from lingo.testing import Floats, Ids, Paddings, Specimen

# The packages whose every public layer needs a specimen.
PACKAGES = [layers]

X, PAD = Floats('B', 'T', 4), Paddings('B', 'T')
SOURCE, SOURCE_PAD = Floats('B', 'S', 4), Paddings('B', 'S')
IMAGE = Floats('B', 'T', 5, 2)
STEPS, STEP_PAD = Floats('T', 'B', 4), Paddings('T', 'B', 1)


def P(cls, **fields):
  return cls.Params().Set(**fields)


_LSTM = P(layers.LSTMCellSimple, num_input_nodes=4, num_output_nodes=3)
_TRANSFORMER = {'input_dim': 4, 'num_heads': 2, 'tr_fflayer_tpl.hidden_dim': 6}
_CONFORMER = {
  'input_dim': 4,
  'atten_num_heads': 2,
  'kernel_size': 3,
  'fflayer_hidden_dim': 6,
}
_POOL = {'window_shape': (3, 2), 'window_stride': (1, 2)}


def _KerasModel():
  import keras

  return keras.Sequential(
    [
      keras.layers.Dense(3, 'tanh', kernel_regularizer='l2'),
      keras.layers.BatchNormalization(momentum=0.5),
      keras.layers.Dropout(0.3),
    ]
  )


_BERT = P(
  bert.Encoder, vocab_size=5, model_dim=4, max_length=16, input_dropout_prob=0.1
)
_BERT.stack.Set(num_layers=1, hidden_dim=6, num_atten_heads=2)

SPECIMENS = [
  Specimen(_BERT, Ids('B', 'T', below=5), PAD, Ids('B', 'T', below=2)),
  Specimen(P(layers.BatchNormLayer, dim=4, decay=0.5), X, PAD),
  Specimen(
    layers.ConformerLayer.CommonParams(**_CONFORMER, dropout_prob=0.1),
    NestedMap(features=X, paddings=PAD),
  ),
  Specimen(
    P(layers.Conv2DLayer, filter_shape=(3, 2, 2, 3), filter_stride=(2, 2)), IMAGE, PAD
  ),
  Specimen(
    P(
      layers.Conv2DLayer,
      name='causal',
      filter_shape=(2, 2, 2, 3),
      dilation_rate=(2, 1),
      causal_convolution=True,
      batch_norm=False,
      bias=True,
    ),
    IMAGE,
    PAD,
  ),
  Specimen(P(layers.DepthwiseConv1DLayer, input_dim=4, kernel_size=4), X, PAD),
  Specimen(P(layers.DropoutLayer, keep_prob=0.7), X),
  Specimen(P(layers.KerasLayer, make=_KerasModel, input_shapes=[(None, None, 4)]), X),
  Specimen(P(layers.LoraProjectionLayer, input_dim=4, output_dim=3, rank=2), X),
  Specimen(
    P(
      layers.LoraMultiHeadedProjectionLayer,
      input_dim=4,
      num_heads=2,
      dim_per_head=3,
      rank=2,
    ),
    X,
  ),
  Specimen(P(layers.FCLayer, input_dim=4, output_dim=3), X, Paddings('B', 'T', 1)),
  Specimen(
    P(layers.FeedForwardNet, input_dim=4, hidden_layer_dims=[5, 3], activation='TANH'),
    X,
    Paddings('B', 'T', 1),
  ),
  Specimen(
    P(layers.FRNN, cell=_LSTM.Copy().Set(zo_prob=0.2), reverse=True), STEPS, STEP_PAD
  ),
  Specimen(
    P(layers.FRNN, name='packed', cell=_LSTM, packed_input=True),
    STEPS,
    STEP_PAD,
    segment_id=Ids('T', 'B', 1, below=2),
  ),
  Specimen(P(layers.BidirectionalFRNN, fwd=_LSTM, bak=_LSTM), STEPS, STEP_PAD),
  Specimen(
    P(layers.LayerNormalizedLSTMCellSimple, num_input_nodes=4, num_output_nodes=3),
    NestedMap(m=Floats('B', 3), c=Floats('B', 3)),
    NestedMap(act=[Floats('B', 4)], padding=np.zeros([1, 1], np.float32)),
  ),
  Specimen(
    P(layers.FusedAttention, input_dim=4, hidden_dim=6, num_heads=2),
    X,
    SOURCE,
    SOURCE,
    SOURCE_PAD,
  ),
  Specimen(P(layers.GlobalPoolingLayer), IMAGE, PAD),
  Specimen(P(layers.GlobalPoolingLayer, name='mean', pooling_type='AVG'), IMAGE, PAD),
  Specimen(P(layers.LayerNorm, input_dim=4), X),
  Specimen(P(layers.LConvLayer, input_dim=4, kernel_size=3, is_causal=True), X, PAD),
  Specimen(P(layers.LearnedPositionalEmbeddingLayer, max_length=6, embedding_dim=4), 5),
  Specimen(
    _LSTM.Copy().Set(num_hidden_nodes=5),
    NestedMap(m=Floats('B', 3), c=Floats('B', 5)),
    NestedMap(act=[Floats('B', 4)], padding=np.zeros([1, 1], np.float32)),
  ),
  Specimen(
    P(layers.MultiHeadedAttention, input_dim=4, hidden_dim=6, num_heads=2),
    X,
    SOURCE,
    SOURCE,
    SOURCE_PAD,
  ),
  Specimen(
    P(layers.MultiHeadedProjectionLayer, input_dim=4, num_heads=2, dim_per_head=3), X
  ),
  Specimen(P(layers.PerDimScaleLayer, dim=4), X),
  Specimen(P(layers.PoolingLayer, **_POOL), IMAGE, PAD),
  Specimen(
    P(layers.PoolingLayer, name='mean', pooling_type='AVG', **_POOL), IMAGE, PAD
  ),
  Specimen(P(layers.PositionalEmbeddingLayer, embedding_dim=4), 5),
  Specimen(
    P(layers.ProjectionLayer, input_dim=4, output_dim=3, batch_norm=True),
    X,
    Paddings('B', 'T', 1),
  ),
  Specimen(
    P(layers.RotaryPositionalEmbeddingLayer, embedding_dim=4), Floats('B', 'T', 2, 4)
  ),
  Specimen(
    P(layers.SimpleEmbeddingLayer, vocab_size=7, embedding_dim=4),
    Ids('B', 'T', below=7),
  ),
  Specimen(
    P(layers.SimpleFullSoftmax, input_dim=4, num_classes=6, num_shards=2),
    X,
    Ids('B', 'T', 1, below=3),
    class_ids=Ids('B', 'T', 1, below=6),
  ),
  Specimen(
    P(layers.SlicedEmbeddingLayer, vocab_size=7, embedding_dim=4),
    Ids('B', 'T', below=7),
  ),
  Specimen(
    P(layers.SlicedProjectionLayer, input_dim=4, output_dim=3, activation='GELU'),
    X,
    Paddings('B', 'T', 1),
  ),
  Specimen(
    P(layers.SlicedSoftmax, input_dim=4, num_classes=6),
    X,
    Ids('B', 'T', 1, below=3),
    class_ids=Ids('B', 'T', 1, below=6),
  ),
  Specimen(
    P(
      layers.StackedTransformerLayers,
      num_layers=2,
      mdl_dim=4,
      hidden_dim=6,
      num_atten_heads=2,
      dropout_prob=0.1,
    ),
    X,
    PAD,
  ),
  Specimen(P(layers.TransformerAttentionLayer, input_dim=4, num_heads=2), X, None, PAD),
  Specimen(
    P(layers.TransformerDecoderLayer, **_TRANSFORMER), X, PAD, SOURCE, SOURCE_PAD
  ),
  Specimen(P(layers.TransformerFeedForwardLayer, input_dim=4, hidden_dim=6), X, PAD),
  Specimen(P(layers.TransformerLayer, **_TRANSFORMER), X, PAD),
]

_B = layers.Builder.Params().Instantiate()
_ATTENTION = {'input_dim': 4, 'hidden_dim': 6, 'num_heads': 2}
_BIAS = P(layers.RelativeBiasLayer, num_heads=2, num_buckets=4, max_distance=3)
_FEED_FORWARD = {'input_dim': 4, 'hidden_dim': 6, 'activation': 'SWISH', 'gated': True}
SPECIMENS += [
  Specimen(_B.Bias(4, 0.5), X),
  Specimen(_B.Fn(tf.tanh), X),
  Specimen(
    _B.Graph('x -> z', ('x -> y', _B.Dense(4, 4)), ('x, y -> z', _B.Fn(tf.multiply))), X
  ),
  Specimen(_B.Par(_B.Dense(4, 2), _B.Bias(4)), X),
  Specimen(_B.Residual(_B.Dense(4, 4)), X),
  Specimen(_B.Seq(*[_B.Shared('one', _B.Dense(4, 4))] * 2), X),
  Specimen(_B.Shared('one', _B.Dense(4, 3)), X),
  Specimen(_BIAS, np.arange(3, dtype=np.int32), np.arange(5, dtype=np.int32)),
  Specimen(
    P(layers.ConvolvedAttention, **_ATTENTION, multi_query=True, rel_bias_tpl=_BIAS),
    X,
    SOURCE,
    SOURCE,
    SOURCE_PAD,
  ),
  Specimen(
    P(layers.EntmaxSoftmax, input_dim=4, num_classes=6),
    X,
    Ids('B', 'T', 1, below=3),
    class_ids=Ids('B', 'T', 1, below=6),
  ),
  Specimen(P(layers.MoeFeedForwardLayer, **_FEED_FORWARD, num_experts=3), X, PAD),
  Specimen(
    P(layers.TransformerFeedForwardLayer, name='gated', **_FEED_FORWARD), X, PAD
  ),
]
