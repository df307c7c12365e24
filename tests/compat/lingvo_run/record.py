"""Trains experiment.py in Lingvo 0.13.1, and records a checkpoint and its logits.

Run it in this folder, with a Python 3.10 that has Lingvo, and TF_ENABLE_ONEDNN_OPTS=0:
with oneDNN, TensorFlow 2.13 takes the Conformer's `sigmoid(a) * b` for a swish. It starts
no server.
"""

import json

import experiment
import lingvo.compat as tf
from lingvo.core import cluster_factory


def Build():
  model = experiment.ToneNet()
  p = model.Model().Set(input=model.Train())
  p.task.random_seed = 1
  return p.Instantiate()


tf.compat.v1.disable_eager_execution()
with tf.Graph().as_default(), tf.Session() as session:
  model = Build()
  model.ConstructFPropBPropGraph()
  session.run(tf.global_variables_initializer())
  for _ in range(10):
    session.run(model.GetTask().train_op)
  saver = tf.train.Saver()
  saver.save(session, './ckpt-00000010', write_meta_graph=False, write_state=False)

with tf.Graph().as_default(), tf.Session() as session, cluster_factory.SetEval(True):
  task = Build().GetTask()
  batch = task.input_generator.GetPreprocessedInputBatch()
  logits = task.ComputePredictions(task.theta, batch).logits
  tf.train.Saver().restore(session, './ckpt-00000010')
  with open('logits.json', 'w') as file:
    print(json.dumps(session.run(logits).tolist()), file=file)
