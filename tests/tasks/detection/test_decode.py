"""Drives the metric as a detector would: through a task's Decode, in a Session."""

import pytest
import tensorflow as tf

from lingo import core, data, model, optim, runtime
from lingo.tasks import detection

_VEHICLE = 'waymo/OBJECT_TYPE_TYPE_VEHICLE_LEVEL_2'


class Frames(data.BaseInputGenerator):
  """Three frames, with two vehicles, one, and none."""

  def _InputBatch(self):
    pair = [[10.0, 0, 0, 4, 2, 2, 0], [40.0, 0, 0, 4, 2, 2, 0]]
    return core.NestedMap(
      boxes=tf.constant([pair] * 3), paddings=tf.constant([[0.0, 0], [0, 1], [1, 1]])
    )


class ShiftedLabels(model.BaseTask):
  """Predicts the labels, off by an error that it learns to remove."""

  def _CreateLayerVariables(self):
    self.CreateVariable('error', core.WeightParams([], core.WeightInit.Constant(3.0)))

  def ComputePredictions(self, theta, batch):
    return batch.boxes + theta.error * tf.one_hot(0, 7)

  def ComputeLoss(self, theta, predictions, batch):
    errors = tf.reduce_sum(tf.square(predictions - batch.boxes), -1)
    return {'loss': (tf.reduce_mean(errors), 1.0)}, {}

  def Decode(self, batch):
    return {'found': self.ComputePredictions(self.theta, batch), **batch}

  def CreateDecoderMetrics(self):
    return {'waymo': detection.WaymoApMetric.Params().Set(points=10).Instantiate()}

  def PostProcessDecodeOut(self, out, metrics):
    for i, paddings in enumerate(out['paddings']):
      shared = {'types': [1, 1], 'paddings': paddings}
      metrics['waymo'].Update(
        {'boxes': out['boxes'][i], **shared},
        {'boxes': out['found'][i], 'scores': [0.95, 0.45], **shared},
      )


class Experiment(model.SingleTaskModelParams):
  def Train(self):
    return Frames.Params().Set(batch_size=3, num_samples=3)

  def Test(self):
    return self.Train()

  def Task(self):
    p = ShiftedLabels.Params()
    p.train.Set(optimizer=optim.SGD.Params(), learning_rate=0.25)
    return p


def test_scores_and_curves_reach_the_run_directory(tmp_path):
  session = runtime.Session(Experiment, tmp_path)
  session.Train(max_steps=1)  # An error of 1.5 m leaves an IoU of 0.45.
  assert session.Decode('test')['waymo'] == 0
  session.Train(max_steps=4)
  scores = session.Decode('test')
  assert [scores['waymo'], scores[f'{_VEHICLE}/aph']] == pytest.approx([1, 1])

  (curve,) = (
    value
    for path in (tmp_path / 'decoder_test').glob('events.*')
    for event in tf.compat.v1.train.summary_iterator(str(path))
    for value in event.summary.value
    if event.step == 4 and value.tag == f'{_VEHICLE}/pr'
  )
  assert curve.metadata.plugin_data.plugin_name == 'pr_curves'
  recall = tf.make_ndarray(curve.tensor)[5]
  assert recall == pytest.approx([1] * 5 + [2 / 3] * 5 + [0])
