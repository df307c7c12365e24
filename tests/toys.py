"""Small experiments that the tests share."""

import random

import numpy as np
import tensorflow as tf

import lingo
from lingo import core, data, layers, metrics, model, optim
from lingo.params.lm import text


class Points(data.BaseInputGenerator):
  """Random points with a linear target. Row `i` has the weight `i % 3`."""

  @classmethod
  def Params(cls):
    p = super().Params().Set(batch_size=8)
    p.Define('poisoned_steps', [], 'Steps whose batch holds a NaN.')
    return p

  def _InputBatch(self):
    p, step = self.params, int(core.GetGlobalStep())
    x = np.random.default_rng([p.random_seed or 0, step]).normal(size=[p.batch_size, 4])
    y = x @ [1.0, -2.0, 0.5, 0.0]
    if step in p.poisoned_steps and not self.do_eval:
      x[0, 0] = np.nan
    return core.NestedMap(
      x=x.astype(np.float32),
      y=y.astype(np.float32),
      weight=np.arange(p.batch_size, dtype=np.float32) % 3,
      name=np.array([f'point {i}'.encode() for i in range(p.batch_size)], object),
    )


class Regression(model.BaseTask):
  @classmethod
  def Params(cls):
    p = super().Params()
    net = layers.FeedForwardNet.Params().Set(
      input_dim=4, hidden_layer_dims=[6, 1], activation=['TANH', 'NONE']
    )
    p.Define('net', net, 'The model.')
    return p

  def __init__(self, params):
    super().__init__(params)
    self.CreateChild('net', self.params.net)

  def ComputePredictions(self, theta, input_batch):
    return self.net.FProp(theta.net, input_batch.x)[:, 0]

  def ComputeLoss(self, theta, predictions, input_batch):
    errors, weight = predictions - input_batch.y, input_batch.weight
    total = tf.reduce_sum(weight)
    return {
      'loss': (tf.reduce_sum(errors**2 * weight) / total, total),
      'absolute': (tf.reduce_sum(tf.abs(errors) * weight) / total, total),
    }, {}

  def Decode(self, input_batch):
    guess = self.ComputePredictions(self.theta, input_batch)
    return {'name': input_batch.name, 'error': tf.abs(guess - input_batch.y)}

  def CreateDecoderMetrics(self):
    return {'error': metrics.AverageMetric()}

  def PostProcessDecodeOut(self, decode_out_dict, decode_metrics_dict):
    for error in decode_out_dict['error']:
      decode_metrics_dict['error'].Update(error)
    return list(zip(decode_out_dict['name'], decode_out_dict['error'], strict=True))

  def Inference(self):
    def Predict(theta, x):
      return {'y': self.ComputePredictions(theta, core.NestedMap(x=x))}

    x = tf.compat.v1.placeholder(tf.float32, [None, 4])
    return {
      'default': model.Subgraph(Predict, {'x': tf.TensorSpec([None, 4])}),
      'lingvo_style': ({'twice': 2 * Predict(self.theta, x)['y']}, {'x': x}),
    }


class Line(model.SingleTaskModelParams):
  WIDTH = 6

  def Train(self):
    return Points.Params()

  def Dev(self):
    return Points.Params().Set(num_samples=20, random_seed=99)

  def Task(self):
    p = Regression.Params()
    p.net.hidden_layer_dims = [self.WIDTH, 1]
    p.train.Set(max_steps=6, learning_rate=0.05, optimizer=optim.Adam.Params())
    p.train.plan.xla = False
    return p


class Lm(text.Tiny):
  VOCAB_SIZE = 48
  SEQ_LEN = 12
  BATCH_SIZE = 6
  NUM_LAYERS = 1
  MODEL_DIM = 16
  NUM_HEADS = 2
  WARMUP_STEPS = 3
  SCHEDULE_STEPS = 20


def WriteCorpus(path, lines=200, seed=0):
  rng = random.Random(seed)
  words = [
    'the',
    'a',
    'red',
    'blue',
    'cat',
    'dog',
    'bird',
    'sees',
    'likes',
    'finds',
    'quickly',
    'today',
  ]
  path.parent.mkdir(parents=True, exist_ok=True)
  path.write_text(
    ''.join(' '.join(rng.choices(words, k=7)) + '\n' for _ in range(lines))
  )
  return path.parent


def Trained(logdir, overrides=None, experiment=Line, **kwargs):
  session = lingo.Session(experiment, logdir, overrides=overrides or {}, **kwargs)
  session.Train()
  return session


def Saved(logdir):
  """Every tensor of a run's newest checkpoint, read by TensorFlow alone."""
  reader = tf.train.load_checkpoint(tf.train.latest_checkpoint(str(logdir / 'train')))
  return {key: reader.get_tensor(key) for key in reader.get_variable_to_shape_map()}


def Weights(logdir):
  return {k: v for k, v in Saved(logdir).items() if '/' not in k and k != 'global_step'}


def AssertSameBits(a, b):
  assert a.keys() == b.keys()
  assert [
    k for k in a if np.asarray(a[k]).tobytes() != np.asarray(b[k]).tobytes()
  ] == []


def AssertClose(a, b, tolerance=1e-5):
  assert a.keys() == b.keys()
  for key in a:
    np.testing.assert_allclose(a[key], b[key], tolerance, tolerance, err_msg=key)
