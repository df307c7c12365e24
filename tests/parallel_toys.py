"""Experiments for the tests of replicas, workers and stages."""

import os
import time

import tensorflow as tf

import toys
from lingo import core, layers, model, optim, runtime
from lingo.params.lm import text as lm_text
from lingo.params.mt import text
from lingo.runtime.storage import history

GROWTH = [
  model.Stage(3),
  model.Stage(changes={'net.hidden_layer_dims': [8, 1]}, fresh=['net']),
]


class Normed(toys.Regression):
  """Batch norm between two dense layers, so that gradients pass through its sums."""

  def __init__(self, params):
    super().__init__(params)
    self.CreateChild('first', layers.FCLayer.Params().Set(input_dim=4, output_dim=4))
    self.CreateChild('norm', layers.BatchNormLayer.Params().Set(dim=4, decay=0.5))

  def ComputePredictions(self, theta, input_batch):
    x = self.norm.FProp(theta.norm, self.first.FProp(theta.first, input_batch.x))
    return self.net.FProp(theta.net, x)[:, 0]

  def ComputeLoss(self, theta, predictions, input_batch):
    weight = input_batch.weight + 0.5
    total = tf.reduce_sum(weight)
    loss = tf.reduce_sum((predictions - input_batch.y) ** 2 * weight) / total
    return {'loss': (loss, total)}, {}


class Blocks(toys.Regression):
  """Leaves device 0 and comes back to it."""

  def ComputePredictions(self, theta, input_batch):
    first, second = self.net.fc
    with core.Placed(stage=0):
      x = first.FProp(theta.net.fc[0], input_batch.x)
      with core.Placed(index=2):
        x = tf.sin(x)
    with core.Placed(stage=1):
      x = second.FProp(theta.net.fc[1], x)
    with core.Placed(stage=2, index=0):
      return 2 * x[:, 0]


def Of(cls):
  """`toys.Line`, with another class of task."""

  def Task(self):
    p = toys.Line.Task(self)
    p.cls = cls
    return p

  return Task


class NormedLine(toys.Line):
  Task = Of(Normed)


class BlocksLine(toys.Line):
  Task = Of(Blocks)


class Faulty(toys.Points):
  """In worker 1, the input blocks for ever at step 20, unless the file $STALLED exists."""

  def _InputBatch(self):
    marker = os.environ.get('STALLED', os.devnull)
    is_due = int(core.GetGlobalStep()) == 20 and not os.path.exists(marker)
    if is_due and '"index": 1' in os.environ.get('TF_CONFIG', ''):
      open(marker, 'w').close()
      time.sleep(3600)
    return super()._InputBatch()


class FaultyLine(toys.Line):
  def Train(self):
    return Faulty.Params()


class FaultyNormedLine(FaultyLine):
  Task = Of(Normed)


class SlowUpdate(optim.SGD):
  """Each update takes $NAP seconds, as a large one does while XLA compiles it."""

  def Update(self, values, grads, *args, **kwargs):
    def Nap(x):
      time.sleep(float(os.environ['NAP']))
      return x

    name, grad = next(iter(grads.items()))
    late = tf.numpy_function(Nap, [grad], grad.dtype, stateful=False)
    grads = dict(grads) | {name: tf.ensure_shape(late, grad.shape)}
    return super().Update(values, grads, *args, **kwargs)


class SlowLine(toys.Line):
  def Task(self):
    p = super().Task()
    p.train.optimizer = SlowUpdate.Params()
    return p


class Lm(toys.Lm):
  NUM_LAYERS = 2


class Moe(toys.Lm, lm_text.Moe):
  NUM_EXPERTS = 4


class Mt(text.Tiny):
  VOCAB_SIZE = 48
  MAX_LENGTH = 24
  BATCH_TOKENS = 168
  NUM_LAYERS = 1
  MODEL_DIM = 16
  HIDDEN_DIM = 32
  NUM_HEADS = 2
  DROPOUT = 0.0
  WARMUP_STEPS = 3

  def Task(self):
    p = super().Task()
    p.eval.Set(decode_interval_steps=0, best_metric='loss', best_is_highest=False)
    return p


def WriteTexts(folder):
  """Writes the data of `Lm` and `Mt`."""
  for split, lines in ('train', 200), ('dev', 9):
    for seed, suffix in enumerate(('txt', 'en', 'de')):
      toys.WriteCorpus(folder / f'{split}.{suffix}', lines, seed)
  return folder


def Plan(**fields):
  return {f'task.train.plan.{name}': value for name, value in fields.items()}


def Last(logdir, dataset='train'):
  """The newest metrics of a data set."""
  return history.Latest(logdir / 'metrics.jsonl', after=0)[dataset]


class SavesOnChief(runtime.Hook):
  def AfterStep(self, training):
    if training.is_chief and training.step == 2:
      training.Save()


class HookedLine(toys.Line):
  def Task(self):
    p = super().Task()
    p.train.hooks = [SavesOnChief.Params()]
    return p
