"""How a step's costs grow: start-up with micro-batches, and memory with a row's length.

Each case takes one step of lm.text.Tiny in a process of its own, with an empty cache.
"""

import json
import os
import pathlib
import subprocess
import sys
import tempfile

import corpus
import measuring

_MODEL = '--model=lm.text.Tiny'


def _OneStep(folder: pathlib.Path, *flags: str) -> dict[str, float]:
  own = tempfile.mkdtemp(dir=folder)
  command = [
    *measuring.LINGO,
    'train',
    _MODEL,
    f'--logdir={own}/run',
    f'--datadir={folder}',
  ]
  process = subprocess.Popen(
    [*command, '--max_steps=1', *flags],
    stdout=sys.stderr,
    env=os.environ | {'LINGO_CACHE': f'{own}/cache'},
  )
  _, process.returncode, usage = os.wait4(process.pid, 0)
  if process.returncode:
    raise SystemExit(1)
  seconds = usage.ru_utime + usage.ru_stime
  return {'processor seconds': round(seconds, 1), 'peak MiB': usage.ru_maxrss // 1024}


def Main() -> None:
  with tempfile.TemporaryDirectory() as scratch:
    corpus.Write(folder := pathlib.Path(scratch))
    for count in 1, 2, 32:
      found = _OneStep(folder, '--set=BATCH_SIZE=32', f'--microbatches={count}')
      print(json.dumps({'micro-batches': count} | found), flush=True)
    for length in 512, 2560, 5120:
      flags = '--set=BATCH_SIZE=1', f'--set=SEQ_LEN={length}'
      plan = subprocess.check_output(
        [*measuring.LINGO, 'compile', _MODEL, *flags, '--json']
      )
      temporary = json.loads(plan)['temporary_bytes_per_device'] >> 20
      found = _OneStep(folder, *flags) | {'predicted temporary MiB': temporary}
      print(json.dumps({'tokens': length} | found), flush=True)


if __name__ == '__main__':
  Main()
