"""The cases, and how a worker talks to `train_step.py`. It needs only NumPy."""

import ctypes
import statistics
import sys
import time
from typing import NamedTuple

import numpy as np

MARK = 'answer: '
PRODUCT_SIZE = 2048


class Gpt(NamedTuple):
  """nanoGPT: learned positions, GELU, no biases, a tied output; AdamW with clipping."""

  vocab: int
  width: int
  batch: int
  length: int
  dropout: float = 0.0
  layers: int = 4
  heads: int = 4

  def Flops(self) -> int:
    """The arithmetic of a step's matrix products, forward and backward."""
    layer = 12 * self.width**2 + 2 * self.length * self.width
    return (
      6 * self.batch * self.length * (self.layers * layer + self.vocab * self.width)
    )

  def Tokens(self) -> np.ndarray:
    return np.random.RandomState(0).randint(
      self.vocab, size=[self.batch, self.length + 1]
    )


class Translator(NamedTuple):
  """`mt.text.Tiny`: one table, sinusoids, ReLU, smoothed labels; Adam with clipping."""

  vocab: int = 4096
  width: int = 128
  hidden: int = 384
  batch: int = 128
  length: int = 16
  dropout: float = 0.1
  layers: int = 3
  heads: int = 4

  def Tokens(self) -> np.ndarray:
    """Sources, decoder inputs and labels, with no padding: `[3, batch, length]`."""
    source, target = np.random.RandomState(0).randint(
      self.vocab, size=[2, self.batch, self.length + 1]
    )
    return np.stack([source[:, 1:], target[:, :-1], target[:, 1:]])

  def Positions(self) -> np.ndarray:
    angles = np.arange(self.length)[:, None] * np.logspace(0, -4, self.width // 2)
    return np.concatenate([np.sin(angles), np.cos(angles)], 1).astype('float32')


class ConvNet(NamedTuple):
  """`image.fashion_mnist.ConvNet`: 3x3 convolutions, batch norm, a dense layer; Adam."""

  batch: int = 128
  channels: tuple[int, ...] = (32, 64, 64)  # All but the last are pooled.
  hidden: int = 128
  dropout: float = 0.3

  def Examples(self) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.RandomState(0)
    images = rng.randint(256, size=[self.batch, 28, 28, 1]).astype('uint8')
    return images, rng.randint(10, size=[self.batch])


CASES = {
  'S': Gpt(65, 128, 12, 64),
  'M': Gpt(4096, 256, 16, 128),
  'M-dropout': Gpt(4096, 256, 16, 128, dropout=0.1),
  'translation': Translator(),
  'fashion': ConvNet(),
}


def TuneAllocator() -> None:
  """lingo's glibc settings, for the peers too."""
  for option, value in (-4, 0), (-1, 2_000_000_000), (-8, 1):
    ctypes.CDLL(None).mallopt(option, value)


def Serve(step, parameters: int) -> None:
  """Warms up, checks that the model learns, and starts to answer."""
  losses = [float(step()) for _ in range(8)]
  if not min(losses[1:]) < losses[0]:
    raise SystemExit(f'The model does not learn: {losses}')
  Answer(step, parameters)


def Answer(step, parameters: int) -> None:
  """Answers each line, a number of seconds, with a median step time."""
  step()
  print(MARK, parameters, flush=True)
  for line in sys.stdin:
    times = []
    while sum(times) < float(line) or len(times) < 3:
      start = time.perf_counter()
      float(step())
      times.append(time.perf_counter() - start)
    print(MARK, 1000 * statistics.median(times), flush=True)
