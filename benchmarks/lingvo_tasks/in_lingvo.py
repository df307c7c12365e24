"""Trains, evaluates and decodes one class of sizes.py in Lingvo. Prints JSON lines.

It runs bare sessions, with no summaries and no server, which is Lingvo at its fastest.
"""

import argparse
import importlib
import json
import time

START = time.monotonic()

import lingvo.compat as tf  # noqa: E402
import lingvo.tasks  # noqa: E402
from lingvo.core import cluster_factory  # noqa: E402


def _Cluster(is_eval):
  p = cluster_factory.Cluster.Params().Set(mode='sync', job='trainer_client')
  p.Set(do_eval=is_eval, add_summary=False, require_sequential_input_order=is_eval)
  p.worker.Set(replicas=1, name='/job:localhost')
  return p.Instantiate()


def _Task(experiment, dataset):
  source = experiment.GetDatasetParams(dataset)
  if dataset != 'Train' and 'repeat_count' in source:
    source.repeat_count = 1
  model = experiment.Model().Set(input=source).Instantiate()
  return model, model.GetTask()


def _Start(session, task):
  session.run([tf.global_variables_initializer(), tf.tables_initializer()])
  task.input.Initialize(session)


def _Train(experiment, steps, prefixes):
  """Returns the time at which each step ended."""
  clock = {}
  with tf.Graph().as_default(), _Cluster(is_eval=False), tf.Session() as session:
    model, task = _Task(experiment, 'Train')
    model.ConstructFPropBPropGraph()
    _Start(session, task)
    saver = prefixes and tf.train.Saver(max_to_keep=0)
    for step in range(steps + 1):
      if step:
        session.run(task.train_op)
        clock[step] = time.monotonic() - START
      if step in prefixes:
        saver.save(session, prefixes[step], write_meta_graph=False)
  return clock


def _Passes(experiment, dataset, checkpoints, fetch):
  """Yields the task and, for each checkpoint, what `fetch(task)` gives on every batch."""
  with tf.Graph().as_default(), _Cluster(is_eval=True):
    task = _Task(experiment, dataset)[1]
    fetches, saver = fetch(task), tf.train.Saver()
    for checkpoint in checkpoints:
      with tf.Session() as session:
        _Start(session, task)
        saver.restore(session, checkpoint)
        found = []
        try:
          while len(found) < (1 if task.input.params.num_samples else 10**6):
            found.append(session.run(fetches))
        except tf.errors.OutOfRangeError:
          pass
      yield task, found


def _Print(**values):
  print(json.dumps(values), flush=True)


def Main():
  parser = argparse.ArgumentParser()
  for name in 'tasks', 'name', 'logdir':
    parser.add_argument(name)
  parser.add_argument('--steps', type=int, nargs='+', help='those to evaluate')
  parser.add_argument('--time', type=int, nargs=2, help='only time these steps')
  parser.add_argument('--decode', action='store_true')
  args = parser.parse_args()
  tf.disable_eager_execution()
  tf.flags.FLAGS.mark_as_parsed()
  lingvo.tasks.__path__.insert(0, args.tasks)
  experiment = getattr(importlib.import_module('lingvo.tasks.sizes'), args.name)()
  if args.time:
    (first, last), clock = args.time, _Train(experiment, args.time[1], {})
    return _Print(first=clock[1], rate=(last - first) / (clock[last] - clock[first]))
  prefixes = {step: f'{args.logdir}/ckpt-{step:08d}' for step in (0, *args.steps)}
  saved = list(prefixes.values())
  if not tf.io.gfile.exists(f'{saved[-1]}.index'):
    _Train(experiment, args.steps[-1], prefixes)
  passes = _Passes(experiment, 'Dev', saved[1:], lambda t: t.FPropDefaultTheta()[0])
  for step, (_, batches) in zip(args.steps, passes, strict=True):
    pairs = [x.get('log_pplx', x['loss']) for x in batches]
    loss = sum(float(v * w) for v, w in pairs) / sum(float(w) for _, w in pairs)
    _Print(step=step, log_pplx=loss)
  if args.decode:
    ((task, batches),) = _Passes(
      experiment,
      'Test',
      saved[-1:],
      lambda t: t.Decode(t.input.GetPreprocessedInputBatch()),
    )
    metrics = task.CreateDecoderMetrics()
    for batch in batches:
      task.PostProcessDecodeOut(batch, metrics)
    _Print(
      **{k: float(metrics[k].value) for k in ('corpus_bleu', 'wer') if k in metrics}
    )


if __name__ == '__main__':
  Main()
