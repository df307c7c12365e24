"""Text for the benchmarks whose results do not depend on what it says."""

import pathlib
import random


def Write(folder: pathlib.Path) -> None:
  rng = random.Random(0)
  words = [''.join(rng.choices('abcdefgh', k=rng.randint(2, 8))) for _ in range(4000)]
  lines = (' '.join(rng.choices(words, k=12)) + '\n' for _ in range(4000))
  (folder / 'train.txt').write_text(''.join(lines))
