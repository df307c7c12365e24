"""Times `lingo train` on one pinned core, and on two with each kind of parallelism.

Each case trains lm.text.Tiny, with the same global batch, in a process of its own. The
idle share is the part of the pinned cores' time in which the job did not run. Linux only.
"""

import argparse
import json
import os
import pathlib
import subprocess
import tempfile
import time

import corpus
import measuring

_WARM_UP = 3
_STAGES = 2


def _Cases(microbatches: int) -> dict[str, tuple[int, list[str]]]:
  """By name, the cores and flags of each case."""
  parts = f'--microbatches={microbatches}'
  stages = [f'--stages={_STAGES}', parts]
  return {
    'one': (1, []),
    'threads': (2, []),
    'workers': (2, ['--workers=2']),
    'stages': (2, stages),
    'gpipe': (2, [*stages, '--set=task.train.plan.schedule=gpipe']),
    'replicas': (2, ['--replicas=2']),
    'accumulation': (1, [parts]),
  }


def _CpuSeconds(pid: int) -> float:
  """The processor time of a process and its running children."""
  proc = pathlib.Path(f'/proc/{pid}')
  ticks = (proc / 'stat').read_text().rpartition(')')[2].split()[11:13]
  children = (proc / f'task/{pid}/children').read_text().split()
  own = sum(map(int, ticks)) / os.sysconf('SC_CLK_TCK')
  return own + sum(_CpuSeconds(int(child)) for child in children)


def _Measure(
  logdir: pathlib.Path, cores: list[int], flags: list[str], steps: int
) -> dict[str, float]:
  command = [*measuring.LINGO, 'train', '--model=lm.text.Tiny', *flags]
  command += [f'--logdir={logdir}', f'--datadir={logdir.parent}']
  command += ['--set=task.train.summary_interval_steps=1']
  metrics, log, marks = logdir / 'metrics.jsonl', logdir.with_suffix('.log'), []
  with (
    log.open('w') as file,
    subprocess.Popen(
      command, stderr=file, preexec_fn=lambda: os.sched_setaffinity(0, cores)
    ) as job,
  ):
    try:
      for step in _WARM_UP, _WARM_UP + steps:
        while not metrics.exists() or metrics.read_bytes().count(b'\n') < step:
          if job.poll() is not None:
            raise SystemExit(log.read_text())
          time.sleep(0.01)
        marks.append((time.monotonic(), _CpuSeconds(job.pid)))
    finally:
      job.terminate()
  wall, busy = (after - before for before, after in zip(*marks, strict=True))
  return {
    'ms a step': round(1000 * wall / steps, 1),
    'processor ms a step': round(1000 * busy / steps, 1),
    'idle share': round(1 - busy / wall / len(cores), 3),
  }


def Main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument('--steps', type=int, default=20)
  parser.add_argument('--batch_size', type=int, default=64)
  parser.add_argument('--microbatches', type=int, default=8)
  parser.add_argument(
    '--cases', nargs='+', choices=list(_Cases(1)), default=list(_Cases(1))[:4]
  )
  args = parser.parse_args()
  available, results = sorted(os.sched_getaffinity(0)), {}
  if len(available) < 2:
    raise SystemExit('This needs two cores.')
  with tempfile.TemporaryDirectory() as scratch:
    corpus.Write(pathlib.Path(scratch))
    for name in args.cases:
      cores, flags = _Cases(args.microbatches)[name]
      flags = [*flags, f'--set=BATCH_SIZE={args.batch_size}']
      logdir = pathlib.Path(scratch, name)
      found = results[name] = _Measure(logdir, available[:cores], flags, args.steps)
      if 'one' in results:
        found['speed-up'] = round(results['one']['ms a step'] / found['ms a step'], 2)
      if name in ('stages', 'gpipe'):
        bubble = (_STAGES - 1) / (args.microbatches + _STAGES - 1)
        found['(K-1)/(M+K-1)'] = round(bubble, 3)
      print(json.dumps({'case': name, 'cores': cores} | found), flush=True)


if __name__ == '__main__':
  Main()
