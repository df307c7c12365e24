"""Times Waymo's detection metrics, from JSON Lines files to scores, as frames grow."""

import argparse
import json
import pathlib
import statistics
import tempfile
import time

import numpy as np

from lingo.tasks import detection

_LABELS_PER_FRAME = 40  # With 60 predictions, a frame has 100 boxes.
_FRAMES = (250, 500, 1000, 2000)
_SIZES = np.array([[4.5, 2.0, 1.7], [0.9, 0.8, 1.8], [0.3, 0.7, 0.8], [1.8, 0.8, 1.8]])


def WriteScenes(truth: pathlib.Path, predictions: pathlib.Path, frames: int) -> None:
  """Writes labels, and noisy predictions of them with repeats and misses."""
  rng, n = np.random.default_rng(0), _LABELS_PER_FRAME
  with truth.open('w') as labels, predictions.open('w') as guesses:
    for frame in range(frames):
      types = rng.integers(1, 5, n)
      centres = rng.uniform([-60, -60, 0], [60, 60, 2], (n, 3))
      boxes = np.column_stack([centres, _SIZES[types - 1], rng.uniform(-3, 3, n)])
      for kind, box in zip(types.tolist(), boxes.tolist(), strict=True):
        entry = {'frame': frame, 'type': kind, 'box': box}
        print(json.dumps(entry | {'num_points': int(rng.integers(1, 40))}), file=labels)
      for i in rng.integers(0, n, 100 - n):
        box = (boxes[i] + rng.normal(0, 0.08, 7)).tolist()
        entry = {'frame': frame, 'type': int(types[i]), 'box': box}
        print(json.dumps(entry | {'score': rng.random()}), file=guesses)


def Seconds(frames: int, repeats: int) -> float:
  """Returns the median time to read and score so many frames."""
  times = []
  with tempfile.TemporaryDirectory() as folder:
    files = pathlib.Path(folder, 'truth.jsonl'), pathlib.Path(folder, 'found.jsonl')
    WriteScenes(*files, frames)
    for _ in range(repeats):
      start = time.perf_counter()
      detection.ScoreFiles(*files).Scores()
      times.append(time.perf_counter() - start)
  return statistics.median(times)


def Main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument('--repeats', type=int, default=3, help='runs of each size')
  repeats = parser.parse_args().repeats
  Seconds(1, 1)  # Imports SciPy and shapely.
  print('frames    boxes  seconds')
  seconds = {}
  for frames in _FRAMES:
    seconds[frames] = Seconds(frames, repeats)
    print(f'{frames:6}  {100 * frames:7}  {seconds[frames]:7.1f}', flush=True)
  growth = (seconds[2000] / 2000) / (seconds[250] / 250)
  print(f'Time per box, largest over smallest: {growth:.2f}')


if __name__ == '__main__':
  Main()
