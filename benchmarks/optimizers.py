"""Trains `mt.multi30k.Tiny` with several optimizers, and prints each dev loss and time.

Each run's rate decays to its own last step. The time runs from the start of training to
that step, compiling included, with no compile cache. An optimizer must have the field
`weight_decay`.
"""

import argparse
import json

import measuring

_RUNS = [
  'AdamW:6e-3:1000:task.train.optimizer.beta2=0.98',
  'Muon:8e-3:580',
  'DistributedShampoo:6e-3:750',
]


def Train(datadir: str, run: str) -> dict:
  optimizer, rate, steps, *more = run.split(':')
  settings = [
    f'task.train.optimizer={optimizer}',
    'task.train.optimizer.weight_decay=0.1',
    f'LEARNING_RATE={rate}',
    f'SCHEDULE_STEPS={steps}',
    f'task.eval.interval_steps={steps}',
    'task.eval.decode_interval_steps=0',
    'task.eval.best_metric=loss',
    *more,
  ]
  return {'run': run} | measuring.Train(
    'mt.multi30k.Tiny', datadir, *settings, LINGO_COMPILE_CACHE='0'
  )


def Main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument('--datadir', required=True, help='the folder of Multi30k')
  parser.add_argument(
    'runs', nargs='*', default=_RUNS, metavar='OPTIMIZER:RATE:STEPS[:PATH=VALUE]'
  )
  args = parser.parse_args()
  for run in args.runs:
    print(json.dumps(Train(args.datadir, run)), flush=True)


if __name__ == '__main__':
  Main()
