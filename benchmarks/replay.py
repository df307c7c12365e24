"""What a replay costs, beside training the same steps of lm.text.Tiny from the same checkpoint.

Each command runs for a few steps and for many. The difference gives its time for a step,
and the rest is its start-up.
"""

import argparse
import json
import pathlib
import shutil
import subprocess
import tempfile
import time

import corpus
import measuring

_START, _FEW = 10, 30


def _Seconds(*args: object) -> float:
  start = time.monotonic()
  subprocess.run([*measuring.LINGO, *map(str, args)], check=True, capture_output=True)
  return time.monotonic() - start


def Main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument('--steps', type=int, default=230)
  parser.add_argument('--repeats', type=int, default=1)
  args = parser.parse_args()
  with tempfile.TemporaryDirectory() as scratch:
    corpus.Write(folder := pathlib.Path(scratch))
    first, run, branch = folder / 'first', folder / 'run', folder / 'branch'
    model = (
      '--model=lm.text.Tiny',
      f'--datadir={folder}',
      '--set=task.eval.interval_steps=0',
    )
    _Seconds('train', *model, f'--logdir={first}', f'--max_steps={_START}')
    _Seconds(
      'train',
      f'--from={first}',
      f'--logdir={run}',
      f'--max_steps={_START + args.steps}',
    )
    commands = {
      'train': lambda n: (
        'train',
        f'--from={first}',
        f'--logdir={branch}',
        f'--max_steps={n}',
      ),
      'replay --step': lambda n: ('replay', f'--logdir={run}', f'--step={n}'),
      'replay --spikes': lambda n: (
        'replay',
        f'--logdir={run}',
        f'--spikes={_START + 1}:{n}',
      ),
    }
    times: dict[tuple[str, int], list[float]] = {}
    for _ in range(args.repeats):
      for steps in _FEW, args.steps:
        for name, command in commands.items():
          times.setdefault((name, steps), []).append(_Seconds(*command(_START + steps)))
          shutil.rmtree(branch, ignore_errors=True)
  each = {}
  for name in commands:
    few, many = min(times[name, _FEW]), min(times[name, args.steps])
    each[name] = (many - few) / (args.steps - _FEW)
    figures = {
      'ms a step': round(1000 * each[name], 1),
      'over training': round(each[name] / each['train'], 2),
      'start-up seconds': round(few - _FEW * each[name], 1),
    }
    print(json.dumps({'command': name} | figures))


if __name__ == '__main__':
  Main()
