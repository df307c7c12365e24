"""Kills a training run over and over, and checks that it ends as an unbroken one does.

Besides SIGKILLs at seeded moments (in start-up, in a step, in a save), the run suffers a
SIGTERM, a Ctrl-C, a truncated checkpoint, a flipped byte and a move of its directory.
With --memory, one long run is watched for growth instead.
"""

import argparse
import collections
import json
import os
import pathlib
import random
import signal
import subprocess
import sys
import tempfile
import time

from lingo import startup

startup.ImportTensorFlow()

from lingo import data  # noqa: E402
from lingo.params.lm import text  # noqa: E402
from lingo.runtime.storage import checkpoints, history  # noqa: E402

_STEPS_PER_FAULT = 40
_OTHER_FAULTS = ['SIGTERM', 'SIGINT', 'truncate', 'flip', 'move']


class Everything(text.Tiny):
  """Shuffling, a mix, a curriculum, dropout, warm-up, accumulation and averaging."""

  VOCAB_SIZE = 64
  SEQ_LEN = 16
  BATCH_SIZE = 8
  NUM_LAYERS = 1
  MODEL_DIM = 32
  DROPOUT = 0.1

  def Train(self):
    one = data.SimpleDataSource.Params().Set(file_pattern='train.txt')
    mix = one.Copy().Set(file_pattern=['train.txt', 'other.txt'], weights=[0.7, 0.3])
    stages = data.CurriculumDataSource.Params().Set(sub=[one, mix], boundaries=[50])
    return self._Input(stages)

  def Task(self):
    p = super().Task()
    p.train.Set(ema_decay=0.9, save_interval_steps=5, summary_interval_steps=1)
    p.train.plan.Set(microbatches=2, lanes=1)
    p.eval.interval_steps = 100
    return p


def _WriteCorpus(folder: pathlib.Path) -> None:
  rng = random.Random(0)
  words = [''.join(rng.choices('abcdefgh', k=rng.randint(2, 6))) for _ in range(50)]
  for name, count in ('train', 300), ('other', 40), ('dev', 20):
    lines = (' '.join(rng.choices(words, k=8)) + '\n' for _ in range(count))
    (folder / f'{name}.txt').write_text(''.join(lines))


def _Start(logdir: pathlib.Path, steps: int, *flags: str) -> subprocess.Popen:
  command = [sys.executable, '-m', 'lingo', 'train', f'--logdir={logdir}', *flags]
  if not (logdir / 'run.json').exists():
    command += [f'--model={__file__}:Everything', f'--datadir={logdir.parent}']
    command += [f'--max_steps={steps}']
  return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def _WaitFor(process: subprocess.Popen, condition) -> None:
  while not condition():
    if process.poll() is not None:
      raise SystemExit(f'The trainer ended early, with status {process.returncode}.')
    time.sleep(0.0005)


def _Newest(logdir: pathlib.Path) -> int:
  return max(checkpoints.Steps(logdir / 'train'), default=0)


def _IsSaving(logdir: pathlib.Path) -> bool:
  return any((logdir / 'train').glob('.partial-ckpt*'))


def _Inflict(fault: str, logdir: pathlib.Path, steps: int, rng: random.Random) -> str:
  """Starts the trainer and harms it. Returns what happened."""
  goal, process = _Newest(logdir) + rng.randint(10, 20), _Start(logdir, steps)
  if fault == 'SIGKILL in start-up':
    time.sleep(rng.uniform(0, 3))
  else:
    _WaitFor(process, lambda: _Newest(logdir) >= goal)
    if fault == 'SIGKILL in a save':
      _WaitFor(process, lambda: _IsSaving(logdir))
    else:
      time.sleep(rng.uniform(0, 0.01))
  number = signal.Signals[fault] if fault in ('SIGTERM', 'SIGINT') else signal.SIGKILL
  process.send_signal(number)
  status = process.wait()
  if number != signal.SIGKILL:
    last = history.ReadRecords(logdir / 'metrics.jsonl')[-1]['step']
    if (status, _Newest(logdir)) != (128 + number, last):
      raise SystemExit(f'{fault} gave status {status} and lost steps up to {last}.')
  if fault in ('truncate', 'flip'):
    (file,) = (logdir / 'train').glob(f'ckpt-{_Newest(logdir):08d}.data*')
    content = bytearray(file.read_bytes())
    content[rng.randrange(len(content))] ^= 1
    file.write_bytes(content if fault == 'flip' else content[: len(content) // 2])
  if fault in ('SIGKILL in a save', 'SIGKILL in a step'):
    return 'SIGKILL in a save' if _IsSaving(logdir) else 'SIGKILL in a step'
  return fault


def _Outcome(logdir: pathlib.Path) -> tuple:
  files = sorted((logdir / 'train').glob(f'ckpt-{_Newest(logdir):08d}.*'))
  records = history.ReadRecords(logdir / 'metrics.jsonl')
  return [f.read_bytes() for f in files], [r | {'seconds': 0} for r in records]


def Soak(folder: pathlib.Path, kills: int, seed: int) -> dict:
  rng = random.Random(seed)
  moments = ['in a save', 'in a step', 'in a save', 'in start-up', 'in a step']
  faults = [
    f'SIGKILL {moments[i % len(moments)]}' for i in range(kills)
  ] + _OTHER_FAULTS
  rng.shuffle(faults)
  steps, logdir = _STEPS_PER_FAULT * (len(faults) + 1), folder / 'broken'
  happened = collections.Counter()
  for fault in faults:
    happened[_Inflict(fault, logdir, steps, rng)] += 1
    if fault == 'move':
      logdir = logdir.rename(folder / 'moved')
  if any(_Start(run, steps).wait() for run in (logdir, folder / 'unbroken')):
    raise SystemExit('A trainer failed.')
  same = _Outcome(logdir) == _Outcome(folder / 'unbroken')
  return {'steps': _Newest(logdir), 'faults': happened, 'identical': same}


def Memory(folder: pathlib.Path, steps: int) -> dict:
  logdir = folder / 'long'
  intervals = [f'--set=task.train.{x}_interval_steps=100' for x in ('save', 'summary')]
  process, resident = _Start(logdir, steps + 500, *intervals), {}
  for step in range(steps // 10, steps + 1, steps // 10):
    _WaitFor(process, lambda step=step: time.sleep(0.02) or _Newest(logdir) >= step)
    pages = int(pathlib.Path(f'/proc/{process.pid}/statm').read_text().split()[1])
    resident[step] = round(pages * os.sysconf('SC_PAGE_SIZE') / 2**20)
  process.wait()
  return {'resident MiB by step': resident}


def Main() -> int:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument('--kills', type=int, default=100)
  parser.add_argument('--seed', type=int, default=0)
  parser.add_argument('--memory', type=int, metavar='STEPS')
  args = parser.parse_args()
  signal.signal(
    signal.SIGINT, signal.default_int_handler
  )  # A shell may have ignored it.
  with tempfile.TemporaryDirectory() as scratch:
    folder = pathlib.Path(scratch)
    _WriteCorpus(folder)
    result = (
      Memory(folder, args.memory)
      if args.memory
      else Soak(folder, args.kills, args.seed)
    )
  print(json.dumps(result))
  return 0 if result.get('identical', True) else 1


if __name__ == '__main__':
  sys.exit(Main())
