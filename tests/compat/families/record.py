"""Run by Lingvo's Python: trains each experiment of small.py, and writes what it gives."""

import json
import pathlib
import sys

import lingvo.compat as tf
import small
from lingvo.core import cluster_factory


def _Task(experiment):
  model = experiment.Model().Set(input=experiment.Train()).Instantiate()
  return model, model.GetTask()


def _Record(name, prefix):
  experiment = getattr(small, name)()
  with tf.Graph().as_default(), tf.Session() as session:
    model, task = _Task(experiment)
    model.ConstructFPropBPropGraph()
    session.run(tf.global_variables_initializer())
    for _ in range(25):
      session.run(task.train_op)
    weights = {id(v): v for v in task.vars.Flatten()}
    saver = tf.train.Saver(list(weights.values()))
    saver.save(session, prefix, write_meta_graph=False, write_state=False)
  with tf.Graph().as_default(), tf.Session() as session, cluster_factory.SetEval(True):
    task = _Task(experiment)[1]
    fetches = {'loss': task.FPropDefaultTheta()[0]['loss'][0]}
    if task.params.decoder:
      decoded = task.Decode(task.input.GetPreprocessedInputBatch())
      fetches |= {key: decoded[key] for key in ('topk_decoded', 'topk_scores')}
    session.run(tf.global_variables_initializer())
    tf.train.Saver(list({id(v): v for v in task.vars.Flatten()}.values())).restore(
      session, prefix
    )
    return {key: x.tolist() for key, x in session.run(fetches).items()}


if __name__ == '__main__':
  tf.disable_eager_execution()
  tf.flags.FLAGS.mark_as_parsed()
  out = pathlib.Path(sys.argv[1])
  for name in sys.argv[2:]:
    with cluster_factory.ForTestingWorker(mode='sync', job='trainer_client'):
      found = json.dumps(_Record(name, str(out / name)), default=bytes.decode)
    (out / f'{name}.json').write_text(found + '\n')
