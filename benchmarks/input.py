"""Measures the input: word pieces, the trainer's wait, and growth with the text's size.

python benchmarks/input.py [pieces] [wait] [scale] [--megabytes 100 1000]

`scale` needs Linux and about three times the largest size in temporary disk space.
"""

import argparse
import concurrent.futures
import itertools
import multiprocessing
import os
import pathlib
import random
import re
import tempfile
import threading
import time
from typing import Any

import measuring

from lingo import startup

startup.ImportTensorFlow()

import sentencepiece  # noqa: E402

from lingo import config, data, runtime, text  # noqa: E402
from lingo.tasks.lm.input import PackedTextInput  # noqa: E402
from lingo.text import learning  # noqa: E402

_PIECES = 8192
_TIMED_STEPS = 400
_FAR_STEP = 1_000_000


def _Sentences(shared: pathlib.Path) -> list[str]:
  paths = [shared / 'multi30k' / f'train.{language}.gz' for language in ('en', 'de')]
  return [line for path in paths for line in text.ReadLines(path)]


def Pieces(shared: pathlib.Path) -> None:
  """Encodes Multi30k line by line on one thread, with encoders that have seen nothing."""
  lines = _Sentences(shared)
  words = sum(len(line.split()) for line in lines)
  learned = learning.LearnWordPieces(lines, _PIECES)
  model = learning.LearnSentencePiece(lines, _PIECES, 'bpe')
  lingvos = shared / 'lingvo' / 'wpm-ende.voc'
  encoders = {
    f'WpmEncoder, {_PIECES} learned pieces': lambda: text.WpmEncoder(learned).Encode,
    "WpmEncoder, Lingvo's 32000 pieces": lambda: text.WpmEncoder(lingvos).Encode,
    f'SentencePiece, {_PIECES} learned pieces': lambda: (
      sentencepiece.SentencePieceProcessor(model_proto=model).encode
    ),
  }
  seconds: dict[str, list[float]] = {name: [] for name in encoders}
  for _, (name, make) in itertools.product(range(3), encoders.items()):
    encode = make()
    start = time.perf_counter()
    for line in lines:
      encode(line)
    seconds[name].append(time.perf_counter() - start)
  for name, times in seconds.items():
    print(f'{name}: {words / sorted(times)[1]:,.0f} words/s (median of 3)')


def Wait(shared: pathlib.Path) -> None:
  """Trains two small models, whose short steps leave the input the least time."""
  startup.TuneAllocator()
  for model in ('lm.shakespeare.NanoGpt', 'lm.python_docs.Demo'):
    with tempfile.TemporaryDirectory() as logdir:
      session = runtime.Session(model, logdir, datadir=shared / 'tinyshakespeare')
      session.Train(max_steps=10)  # Compiling would make the wait look smaller.
      loop: Any = session._trainer.loop
      waited, start = loop.input_wait, time.perf_counter()
      session.Train(max_steps=10 + _TIMED_STEPS)
      share = (loop.input_wait - waited) / (time.perf_counter() - start)
    print(f'{model}: waits for input {share:.2%} of {_TIMED_STEPS} steps', flush=True)


def _WriteText(path: pathlib.Path, megabytes: int, sentences: list[str]) -> None:
  """Writes captions, a tenth of them with a new word, as a real corpus keeps adding."""
  rng = random.Random(0)
  with path.open('wb') as file:
    while file.tell() < megabytes * 1_000_000:
      lines = rng.choices(sentences, k=10_000)
      lines[::10] = [f'{line} {rng.getrandbits(32):x}' for line in lines[::10]]
      file.write('\n'.join([*lines, '']).encode())


def _Generator(folder: pathlib.Path) -> PackedTextInput:
  source = data.SimpleDataSource.Params().Set(file_pattern='train.txt')
  p = PackedTextInput.Params().Set(
    datadir=str(folder), file_datasource=source, batch_size=16, seq_len=128
  )
  with config.UseAssets(folder / 'assets'):
    return p.Instantiate()


def _Prepare(folder: pathlib.Path) -> tuple[float, float]:
  """Returns the seconds from raw text to 1,000 batches, and the peak anonymous MB."""
  peak = 0.0

  def Watch() -> None:
    nonlocal peak
    while True:
      status = pathlib.Path('/proc/self/status').read_text()
      peak = max(peak, int(re.findall(r'RssAnon:\s*(\d+)', status)[0]) * 1024 / 1e6)
      time.sleep(0.05)

  threading.Thread(target=Watch, daemon=True).start()
  start = time.perf_counter()
  generator = _Generator(folder)
  generator.Fit()
  next(itertools.islice(generator.TrainBatches(), 999, None))
  return time.perf_counter() - start, peak


def _Restore(folder: pathlib.Path) -> float:
  """Returns the seconds that a resumed run takes to check its data and get a batch."""
  start = time.perf_counter()
  generator = _Generator(folder)
  generator.Fit()
  generator.Fingerprint()
  next(generator.TrainBatches(_FAR_STEP))
  return time.perf_counter() - start


def Scale(shared: pathlib.Path, sizes: list[int]) -> None:
  """Each figure comes from a new process, and the first from an empty cache."""
  sentences = _Sentences(shared)
  spawn = multiprocessing.get_context('spawn')
  for megabytes in sizes:
    with tempfile.TemporaryDirectory() as name:
      folder = pathlib.Path(name)
      os.environ['LINGO_CACHE'] = str(folder / 'cache')
      _WriteText(folder / 'train.txt', megabytes, sentences)
      with concurrent.futures.ProcessPoolExecutor(
        1, spawn, max_tasks_per_child=1
      ) as pool:
        seconds, peak = pool.submit(_Prepare, folder).result()
        restore = pool.submit(_Restore, folder).result()
    print(
      f'{megabytes} MB: ready in {seconds:.1f} s ({seconds / megabytes:.3f} s/MB), '
      f'{peak:.0f} MB of anonymous memory with TensorFlow, '
      f'restore at step {_FAR_STEP:,} in {restore:.2f} s',
      flush=True,
    )


def Main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument('parts', nargs='*', default=['pieces', 'wait', 'scale'])
  parser.add_argument('--shared', type=pathlib.Path, default=measuring.DATA)
  parser.add_argument('--megabytes', type=int, nargs='+', default=[100, 1000])
  args = parser.parse_args()
  parts = {
    'pieces': lambda: Pieces(args.shared),
    'wait': lambda: Wait(args.shared),
    'scale': lambda: Scale(args.shared, args.megabytes),
  }
  if unknown := set(args.parts) - set(parts):
    parser.error(f'{", ".join(unknown)}: choose from {", ".join(parts)}')
  for name in args.parts:
    parts[name]()


if __name__ == '__main__':
  Main()
