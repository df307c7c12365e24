"""Fine-tunes distilgpt2: dev loss before and after, and peak memory.

python benchmarks/fine_tune.py loss --datadir=tinyshakespeare --steps=60
python benchmarks/fine_tune.py memory --datadir=tinyshakespeare
"""

import argparse
import concurrent.futures
import multiprocessing
import tempfile
from typing import Any

import measuring

from lingo import startup

_RECOMPUTE = {'--recompute': 'TransformerLayer'}
_VARIANTS: dict[str, dict[str, Any]] = {
  'all weights': {},
  'all weights, recomputed': _RECOMPUTE,
  'LoRA': {'LORA_RANK': 8},
  'LoRA, recomputed': {'LORA_RANK': 8, **_RECOMPUTE},
}


def _Session(logdir: str, datadir: str, overrides: dict[str, Any]) -> Any:
  startup.TuneProcess()
  from lingo import runtime

  overrides = overrides | {'task.eval.interval_steps': 0}
  return runtime.Session(
    'lm.gpt2.FineTune', logdir, datadir=datadir, overrides=overrides
  )


def Loss(datadir: str, steps: int) -> None:
  with tempfile.TemporaryDirectory() as logdir:
    session = _Session(logdir, datadir, {'SCHEDULE_STEPS': steps})
    print(f'dev loss before: {session.Evaluate("dev")["loss"]:.3f}', flush=True)
    wall, cpu = measuring.Timed(session.Train)
    print(f'{steps} steps: {wall:.0f} s, and {cpu:.0f} s of CPU time', flush=True)
    print(f'dev loss after: {session.Evaluate("dev")["loss"]:.3f}')


def PeakBytes(datadir: str, overrides: dict[str, Any]) -> int:
  """The largest resident size of this process, over two steps and a checkpoint."""
  with tempfile.TemporaryDirectory() as logdir:
    _Session(logdir, datadir, overrides).Train(2)
  return measuring.PeakBytes()


def Main() -> None:
  parser = argparse.ArgumentParser(
    description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
  )
  parser.add_argument('measure', choices=['loss', 'memory'])
  parser.add_argument('--datadir', required=True)
  parser.add_argument('--steps', type=int, default=60)
  args = parser.parse_args()
  if args.measure == 'loss':
    Loss(args.datadir, args.steps)
    return
  for name, overrides in _VARIANTS.items():
    spawn = multiprocessing.get_context('spawn')
    with concurrent.futures.ProcessPoolExecutor(1, spawn) as process:
      peak = process.submit(PeakBytes, args.datadir, overrides).result()
    print(f'{name:24} {peak / 1e9:.2f} GB', flush=True)


if __name__ == '__main__':
  Main()
