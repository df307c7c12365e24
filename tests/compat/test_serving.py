import numpy as np
import pytest

import lingo
from lingo import errors
from lingo.compat import (
  base_input_generator,
  base_model,
  base_model_params,
  inference_graph_exporter,
  ops,
  predictor,
  py_utils,
  test_utils,
  tf,
)


class Ones(base_input_generator.BaseInputGenerator):
  def _InputBatch(self):
    return py_utils.NestedMap(x=tf.ones([1]))


class Scale(base_model.BaseTask):
  def _CreateLayerVariables(self):
    self.CreateVariable(
      'w', py_utils.WeightParams([], py_utils.WeightInit.Constant(3.0))
    )

  def FPropTower(self, theta, batch):
    return {'loss': (theta.w * batch.x[0], 1.0)}, {}

  def Inference(self):
    x = tf.placeholder(tf.float32, [None])
    return {'default': ({'y': self.theta.w * x}, {'x': x})}


class Scaling(base_model_params.SingleTaskModelParams):
  def Train(self):
    return Ones.Params()

  def Task(self):
    p = Scale.Params().Set(name='scale')
    p.train.Set(learning_rate=1.0, max_steps=1)
    p.train.optimizer = lingo.optim.SGD.Params()
    return p


def test_an_inference_graph_is_exported_and_run_with_lingvos_arguments(tmp_path):
  lingo.Session(Scaling, tmp_path).Train()
  p = base_model.SingleTaskModel.Params(Scaling().Task()).Set(input=Ones.Params())
  export = inference_graph_exporter.InferenceGraphExporter.Export
  graph, checkpoint = export(p), tf.train.latest_checkpoint(tmp_path / 'train')
  initial = predictor.Predictor(graph, device_type='cpu')
  assert initial.Run('y', x=[2.0]) == [6]
  assert predictor.Predictor(graph, checkpoint=checkpoint).Run('y', x=[2.0]) == [4]
  assert predictor.Predictor(export(p, freeze_checkpoint=checkpoint)).Run(
    'y', x=[2.0]
  ) == [4]
  found, seconds = initial.Run(
    ['z', 'y'], validate_fetches=False, time_session_run=True, x=[1.0]
  )
  assert found == [None, [3]] and seconds > 0
  assert initial.subgraph_feed_keys('default') == ['x']
  with pytest.raises(KeyError):
    initial.Run('z', x=[1.0])
  with pytest.raises(errors.UserError, match='in this process'):
    predictor.Predictor(graph, device_type='tpu')


class InAGraphTest(test_utils.TestCase):
  def testATaskIsEvaluatedInASession(self):
    task = Scaling().Task().Set(input=Ones.Params()).Instantiate()
    task.FPropDefaultTheta()
    with self.session():
      self.evaluate(tf.global_variables_initializer())
      self.assertEqual(task.loss.eval(), 3)

  def testPackingHasAFixedSize(self):
    """The first case is the example in the docstring of Lingvo's op."""
    with self.session():
      rows = self.evaluate(ops.pack_sequences([3, 2, 1], [4, 1, 5], 2, 4, 6))[5]
      self.assertAllEqual(rows, [[0] * 6, [1, 2, 2, 2, 2, 2]])
      kept = ops.pack_sequences([2] * 4, [2] * 4, 1, 2, 2, seed=1)[2]
      self.assertAllEqual(np.unique([kept.eval() for _ in range(40)]), range(4))
