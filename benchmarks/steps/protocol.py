"""The cases, and how a worker talks to `train_step.py`. It needs only NumPy."""

import ctypes
import statistics
import sys
import time
from typing import NamedTuple

import numpy as np

MARK = 'answer: '


class Gpt(NamedTuple):
  """nanoGPT: learned positions, GELU, no biases, a tied output; AdamW with clipping."""

  vocab: int
  width: int
  batch: int
  length: int
  dropout: float = 0.0
  layers: int = 4
  heads: int = 4

  def Tokens(self) -> np.ndarray:
    return np.random.RandomState(0).randint(
      self.vocab, size=[self.batch, self.length + 1]
    )


CASES = {
  'S': Gpt(65, 128, 12, 64),
  'M': Gpt(4096, 256, 16, 128),
  'M-dropout': Gpt(4096, 256, 16, 128, dropout=0.1),
}


def TuneAllocator() -> None:
  """lingo's glibc settings, for the peers too."""
  for option, value in (-4, 0), (-1, 2_000_000_000), (-8, 1):
    ctypes.CDLL(None).mallopt(option, value)


def Serve(step, parameters: int) -> None:
  """Warms up, then answers each line, a number of seconds, with a median step time."""
  losses = [float(step()) for _ in range(5)]
  if not losses[-1] < losses[0]:
    raise SystemExit(f'The model does not learn: {losses}')
  print(MARK, parameters, flush=True)
  for line in sys.stdin:
    times = []
    while sum(times) < float(line) or len(times) < 3:
      start = time.perf_counter()
      float(step())
      times.append(time.perf_counter() - start)
    print(MARK, 1000 * statistics.median(times), flush=True)
