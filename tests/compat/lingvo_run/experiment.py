"""An everyday Lingvo experiment. The tests run it after changing only its imports."""

import lingvo.compat as tf
import numpy as np
from lingvo import model_registry
from lingvo.core import (
  base_input_generator,
  base_layer,
  base_model,
  base_model_params,
  batch_major_attention,
  conformer_layer,
  conv_layers_with_time_padding,
  layers,
  metrics,
  optimizer,
  py_utils,
  rnn_layers,
  schedule,
)


class Tones(base_input_generator.BaseInputGenerator):
  """Noisy spectrograms in which the label is the loud band."""

  def _InputBatch(self):
    rng, rows = np.random.RandomState(0), self.params.batch_size
    label = np.arange(rows) % 3
    x = rng.normal(size=[rows, 11, 3, 1]) + 2 * np.eye(3)[label][:, None, :, None]
    paddings = np.arange(11) >= rng.randint(7, 12, size=[rows, 1])
    return py_utils.NestedMap(
      x=tf.constant(x, tf.float32),
      paddings=tf.constant(paddings.astype(np.float32)),
      label=tf.constant(label, tf.int32),
    )


class Gate(base_layer.BaseLayer):
  @classmethod
  def Params(cls):
    p = super().Params()
    p.Define('dim', 0, 'The width.')
    return p

  def _CreateLayerVariables(self):
    super()._CreateLayerVariables()
    p = self.params
    pc = py_utils.WeightParams(
      shape=[p.dim, p.dim],
      init=py_utils.WeightInit.Gaussian(0.3),
      dtype=p.dtype,
      collections=[self.__class__.__name__ + '_vars'],
    )
    self.CreateVariable('w', pc)

  def FProp(self, theta, x, paddings):
    x = py_utils.HasShape(x, [-1, -1, self.params.dim])
    gated = x * tf.sigmoid(tf.einsum('btd,de->bte', x, theta.w))
    return py_utils.ApplyPadding(paddings[:, :, None], gated)


class ToneTask(base_model.BaseTask):
  def __init__(self, params):
    super().__init__(params)
    conv = layers.Conv2DLayer.Params().Set(filter_stride=(1, 1), bn_decay=0.5)
    self.CreateChildren(
      'conv',
      [
        conv.Copy().Set(filter_shape=(3, 2, 1, 2), dilation_rate=(2, 1)),
        conv.Copy().Set(filter_shape=(3, 1, 2, 2), causal_convolution=True),
      ],
    )
    pool = layers.PoolingLayer.Params().Set(
      window_shape=(3, 1), window_stride=(2, 1), pooling_type='AVG'
    )
    self.CreateChild('pool', pool)
    self.CreateChild('gate', Gate.Params().Set(name='my_gate', dim=6))
    conformer = conformer_layer.ConformerLayer.CommonParams(
      input_dim=6,
      atten_num_heads=2,
      kernel_size=4,
      fflayer_hidden_dim=5,
      use_relative_atten=False,
    )
    conformer.lconv_tpl.conv_norm_layer_tpl.decay = 0.5
    self.CreateChild('conformer', conformer.Set(layer_order='conv_before_mhsa'))
    stack = batch_major_attention.StackedTransformerLayers.Params().Set(
      num_layers=1, mdl_dim=6, hidden_dim=5, num_atten_heads=2
    )
    self.CreateChild('stack', stack)
    rnn = rnn_layers.FRNN.Params()
    rnn.cell.Set(num_input_nodes=6, num_output_nodes=4)
    self.CreateChild('rnn', rnn)
    mean = conv_layers_with_time_padding.GlobalPoolingLayer.Params()
    self.CreateChild('mean', mean.Set(pooling_type='AVG'))
    softmax = layers.SimpleFullSoftmax.Params().Set(input_dim=4, num_classes=3)
    self.CreateChild('softmax', softmax)

  def ComputePredictions(self, theta, input_batch):
    x, paddings = input_batch.x, input_batch.paddings
    for conv, conv_theta in zip(self.conv, theta.conv, strict=True):
      x, paddings = conv.FProp(conv_theta, x, paddings)
    x, paddings = self.pool.FProp(theta.pool, x, paddings)
    batch, time = py_utils.GetShape(x, 2)
    x = self.gate.FProp(theta.gate, tf.reshape(x, [batch, time, 6]), paddings)
    frames = py_utils.NestedMap(features=x, paddings=paddings)
    x = self.conformer.FProp(theta.conformer, frames).features
    x, _ = self.stack.FProp(theta.stack, x, paddings)
    x, _ = self.rnn.FProp(
      theta.rnn, tf.transpose(x, [1, 0, 2]), tf.transpose(paddings)[:, :, None]
    )
    x, _ = self.mean.FProp(theta.mean, tf.transpose(x, [1, 0, 2])[:, :, None], paddings)
    return py_utils.NestedMap(logits=self.softmax.Logits(theta.softmax, x[:, 0, 0]))

  def ComputeLoss(self, theta, predictions, input_batch):
    xent = tf.nn.sparse_softmax_cross_entropy_with_logits(
      labels=input_batch.label, logits=predictions.logits
    )
    rows = tf.cast(tf.shape(xent)[0], tf.float32)
    return {'loss': (tf.reduce_mean(xent), rows)}, {'xent': xent}

  def Decode(self, input_batch):
    logits = self.ComputePredictions(self.theta, input_batch).logits
    return {'guess': tf.argmax(logits, -1), 'label': input_batch.label}

  def CreateDecoderMetrics(self):
    return {
      'num_samples_in_batch': metrics.AverageMetric(),
      'accuracy': metrics.AverageMetric(),
    }

  def PostProcessDecodeOut(self, decode_out_dict, decode_metrics_dict):
    right = decode_out_dict['guess'] == decode_out_dict['label']
    decode_metrics_dict['num_samples_in_batch'].Update(len(right))
    decode_metrics_dict['accuracy'].Update(right.mean(), len(right))


@model_registry.RegisterSingleTaskModel
class ToneNet(base_model_params.SingleTaskModelParams):
  def Train(self):
    return Tones.Params().Set(batch_size=12, num_samples=12)

  def Test(self):
    return self.Train()

  def Task(self):
    p = ToneTask.Params().Set(name='tones')
    p.train.learning_rate = 0.01
    p.train.lr_schedule = schedule.Constant.Params()
    p.train.optimizer = optimizer.Adam.Params()
    p.train.max_steps = 30
    p.eval.samples_per_summary = 12
    return p
