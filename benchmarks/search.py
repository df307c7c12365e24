"""Times beam search over Multi30k's 1,000 test sentences, from text to text.

python benchmarks/search.py RUN_OR_EXPORT...

They take turns, after a pass that is not timed.
"""

import argparse
import gzip
import statistics

import measuring
import sacrebleu

import lingo

_DATA = measuring.DATA / 'multi30k'


def Main():
  lingo.TuneProcess()
  sources, references = (
    gzip.decompress((_DATA / f'test_2016_flickr.{x}.gz').read_bytes())
    .decode()
    .splitlines()
    for x in ('en', 'de')
  )
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument('models', nargs='+')
  args = parser.parse_args()
  predictors = {path: lingo.Predictor(path) for path in args.models}
  said = {path: x.Predict(sources) for path, x in predictors.items()}
  times = {path: [] for path in predictors}
  for _ in range(3):
    for path, predictor in predictors.items():
      times[path].append(measuring.Timed(predictor.Predict, sources)[0])
  for path, own in times.items():
    bleu = sacrebleu.corpus_bleu(said[path], [references]).score
    same = sum(map(str.__eq__, said[path], said[args.models[0]]))
    print(
      f'{path}: {statistics.median(own):.2f} s, {bleu:.2f} BLEU, {same} as the first'
    )


if __name__ == '__main__':
  Main()
