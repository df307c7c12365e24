"""Does in lingo what in_lingvo.py does, with the ported tree `ported`."""

import argparse
import json
import time

START = time.monotonic()

from lingo import startup  # noqa: E402

startup.TuneAllocator()
startup.ImportTensorFlow()

from lingo import runtime  # noqa: E402
from lingo.tools import import_lingvo_checkpoint  # noqa: E402

_QUIET = {
  'task.eval.interval_steps': 0,
  'task.eval.samples_per_summary': 0,
  'task.train.summary_interval_steps': 0,
}


class _Clock(runtime.Hook):
  def Begin(self, training):
    self.ends = {}

  def AfterStep(self, training):
    self.ends[training.step] = time.monotonic() - START


def _Print(**values):
  print(json.dumps(values), flush=True)


def _Score(session, decode, **values):
  scores = session.Evaluate('dev')
  _Print(**values, log_pplx=scores.get('log_pplx', scores['loss']))
  if decode:
    scores = session.Decode('test')
    _Print(**values, **{k: scores[k] for k in ('corpus_bleu', 'wer') if k in scores})


def Main():
  parser = argparse.ArgumentParser()
  for name in 'name', 'logdir':
    parser.add_argument(name)
  parser.add_argument('--steps', type=int, nargs='+', default=[], help='those to score')
  parser.add_argument('--time', type=int, nargs=2, help='only time these steps')
  parser.add_argument('--decode', action='store_true')
  parser.add_argument('--imported', help="also score this checkpoint of Lingvo's")
  args = parser.parse_args()
  model = f'ported.sizes.{args.name}'
  session = runtime.Session(model, args.logdir, overrides=_QUIET)
  if args.time:
    (first, last), clock = args.time, _Clock.Params().Instantiate()
    session.Train(last, hooks=[clock])
    ends = clock.ends
    return _Print(first=ends[1], rate=(last - first) / (ends[last] - ends[first]))
  for step in args.steps:
    session.Train(step)
    _Score(session, args.decode and step == args.steps[-1], step=step)
  if args.imported:
    logdir = f'{args.logdir}-imported'
    import_lingvo_checkpoint.Main(
      [args.imported, f'--model={model}', f'--logdir={logdir}']
    )
    _Score(runtime.Session(logdir=logdir, overrides=_QUIET), args.decode, imported=True)


if __name__ == '__main__':
  Main()
