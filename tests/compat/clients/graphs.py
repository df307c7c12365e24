"""Written for Lingvo: layers and tasks under a graph and a session, as in its tests."""

import copy

import lingvo.compat as tf
import numpy as np
from lingvo.core import (
  base_input_generator,
  base_layer,
  base_model,
  cluster_factory,
  hyperparams,
  layers,
  learner,
  optimizer,
  py_utils,
  schedule,
  summary_utils,
  tokenizers,
)


class Scale(base_layer.BaseLayer):
  def _CreateLayerVariables(self):
    self.CreateVariable(
      'w', py_utils.WeightParams([2], py_utils.WeightInit.Constant(2.0))
    )

  def FProp(self, theta, x):
    summary_utils.scalar('mean', tf.reduce_mean(x))
    return x * theta.w


class Parent(base_layer.BaseLayer):
  def __init__(self, params):
    super().__init__(params)
    self.CreateChild('first', Scale.Params())
    self.CreateChild('second', Scale.Params())
    self.CreateChild('anneal', schedule.Constant.Params().Set(value=0.5))
    self.CreateChild('tokenizer', tokenizers.AsciiTokenizer.Params())
    self.CreateChild('sgd', optimizer.SGD.Params())
    self.CreateChild('learner', learner.Learner.Params().Set(name='learner'))

  def _child_variable_scope_override(self):
    return {**super()._child_variable_scope_override(), 'second': ['elsewhere']}

  def FProp(self, theta, x):
    return (
      self.second.FProp(theta.second, self.first.FProp(theta.first, x))
      * self.anneal.Value()
    )


class Ones(base_input_generator.BaseInputGenerator):
  def _InputBatch(self):
    return py_utils.NestedMap(x=tf.constant([[1.0, 3.0]]))


class Fit(base_model.BaseTask):
  def __init__(self, params):
    super().__init__(params)
    self.CreateChild('scale', Scale.Params())

  def ComputePredictions(self, theta, batch):
    return self.scale.FProp(theta.scale, batch.x)

  def ComputeLoss(self, theta, predictions, batch):
    return {'loss': (tf.reduce_sum(tf.square(predictions - 1.0)), 1.0)}, {}


def _Layers():
  with (
    tf.Graph().as_default(),
    tf.Session() as sess,
    cluster_factory.ForTestingWorker(add_summary=True),
  ):
    layer = Parent.Params().Set(name='top').Instantiate()
    x = tf.placeholder(tf.float32, [None, 2])
    y = layer.FPropDefaultTheta(x)
    sess.run(tf.global_variables_initializer())
    fed = {x: [[1.0, 2.0]]}
    summary = tf.Summary.FromString(sess.run(tf.summary.merge_all(), fed))
    return {
      'variables': [v.name for v in tf.trainable_variables()],
      'output': y.eval(fed).tolist(),
      'gradient': sess.run(tf.gradients(y, layer.first.vars.w), fed)[0].tolist(),
      'summaries': [value.simple_value for value in summary.value],
      'deep copy shares': copy.deepcopy(layer.vars).first.w is layer.vars.first.w,
    }


def _Convolution():
  with tf.Graph().as_default(), tf.Session() as sess:
    p = layers.ConvLayer.Params().Set(
      name='conv', filter_shape=(2, 2, 1, 2), filter_stride=(1, 1), batch_norm=False
    )
    p.params_init = py_utils.WeightInit.Constant(0.5)
    layer = p.Instantiate()
    y, _ = layer.FPropDefaultTheta(np.arange(6.0, dtype=np.float32).reshape(1, 3, 2, 1))
    sess.run(tf.global_variables_initializer())
    return {'convolved': y.eval().ravel().tolist(), 'filters': layer.vars.w.name}


def _Training():
  with tf.Graph().as_default(), tf.Session() as sess:
    p = Fit.Params().Set(name='fit', input=Ones.Params().Set(batch_size=1))
    p.train.Set(
      learning_rate=0.01,
      optimizer=optimizer.Momentum.Params(),
      lr_schedule=schedule.LinearSchedule.Params().Set(start=(0, 1.0), limit=(4, 0.0)),
      clip_gradient_norm_to_value=20.0,
    )
    step = py_utils.GetOrCreateGlobalStepVar()
    task = p.Instantiate()
    task.FPropDefaultTheta()
    task.BProp()
    sess.run(tf.global_variables_initializer())
    losses = []
    for _ in range(4):
      losses.append(float(sess.run(task.loss)))
      sess.run(task.train_op)
    return {'losses': losses, 'step': int(sess.run(step))}


def _Meanings():
  p = hyperparams.Params()
  p.Define('sizes', [1, 2], '')
  p.FromText('sizes : [3, 4]')
  p.Freeze()
  try:
    p.Copy().Set(sizes=[5])
    is_frozen = False
  except TypeError:
    is_frozen = True
  with tf.Graph().as_default(), tf.Session() as sess:
    rows = tf.where([True, False], tf.ones([2, 2]), tf.zeros([2, 2]))
    doubled = tf.py_func(lambda x: 2 * x, [rows], tf.float32)
    pair = py_utils.VarGrad(tf.Variable(1.0), tf.constant(2.0))
    return {
      'rows': sess.run(doubled).tolist(),
      'from text': p.sizes,
      'a copy is frozen': is_frozen,
      'leaves': len(py_utils.NestedMap(a=pair).Flatten()),
    }


def Results():
  return {**_Layers(), **_Convolution(), **_Training(), **_Meanings()}
