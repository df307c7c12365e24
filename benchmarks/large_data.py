"""Measures how a large corpus is prepared: speed, the wait for the first step, memory.

python benchmarks/large_data.py [peer] [pieces] [start] [memory] [--megabytes=1000]

Each figure is of a whole command, from an empty cache. It needs Linux, and about four
times the corpus in temporary disk space. `pieces` compares with `--baseline`, the Python
of another version of lingo.
"""

import argparse
import json
import os
import pathlib
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from typing import Any

import measuring

from lingo.text import lines

_MODEL = 'distilbert/distilgpt2'

# Any version of lingo runs this: arguments are the folder, and the tokenizer's file.
_CONVERT = """
import pathlib, sys
from lingo import startup
startup.ImportTensorFlow()
from lingo import data, text
from lingo.tasks import lm
folder, vocabulary = sys.argv[1:]
tokenizer = text.WpmTokenizer.Params().Set(vocab_filepath=vocabulary)
if vocabulary.endswith('.json'):
  tokens = dict.fromkeys(['unk_token', 'sos_token', 'eos_token'], '<|endoftext|>')
  source = str(pathlib.Path(vocabulary).parent)
  tokenizer = text.HuggingFaceTokenizer.Params().Set(source=source, **tokens)
p = lm.PackedTextInput.Params().Set(datadir=folder, tokenizer=tokenizer, batch_size=16)
p.file_datasource = data.SimpleDataSource.Params().Set(file_pattern='*.jsonl')
if 'start_early' in p:
  p.start_early = False
generator = p.Instantiate()
generator.Fit()
table = generator._Open(generator.parts[0], False).table
print(table.tally.tokens if hasattr(table, 'tally') else len(table.values['tokens']))
"""

_PEER = """
import sys, datasets, pyarrow.compute, tokenizers
folder, vocabulary = sys.argv[1:]
tokenizer = tokenizers.Tokenizer.from_str(open(vocabulary).read())
tokenizer = tokenizer.compile() if hasattr(tokenizer, 'compile') else tokenizer
encode = getattr(tokenizer, 'encode_batch_fast', tokenizer.encode_batch)
def Encode(batch):
  return {'ids': [x.ids for x in encode(batch['text'], add_special_tokens=False)]}
rows = datasets.load_dataset('json', data_files=f'{folder}/*.jsonl', num_proc=2)['train']
rows = rows.map(Encode, batched=True, num_proc=2, remove_columns=['text'])
lengths = pyarrow.compute.list_value_length(rows.data.column('ids'))
print(pyarrow.compute.sum(lengths).as_py() + len(rows))  # With an EOS for each.
"""


class Bench:
  def __init__(self, args: argparse.Namespace, scratch: pathlib.Path) -> None:
    self.args, self.scratch = args, scratch
    paths = [args.shared / 'multi30k' / f'train.{x}.gz' for x in ('en', 'de')]
    self.sentences = [line for path in paths for line in lines.ReadLines(path)]
    self.pieces = args.shared / 'lingvo' / 'wpm-ende.voc'

  def Corpus(self, megabytes: int, shards: int) -> pathlib.Path:
    """Documents of captions, a tenth with a new word, as a real corpus keeps adding."""
    folder, rng = self.scratch / f'{megabytes}-{shards}', random.Random(0)
    if folder.exists():
      return folder
    folder.mkdir()
    for i in range(shards):
      with (folder / f'train-{i:05d}-of-{shards:05d}.jsonl').open('wb') as file:
        while file.tell() < megabytes * 1e6 / shards:
          chosen = rng.choices(
            self.sentences, k=rng.randint(1, 2 * self.args.captions - 1)
          )
          text = ' '.join(
            f'{x} {rng.getrandbits(32):x}' if rng.random() < 0.1 else x for x in chosen
          )
          file.write(json.dumps({'text': text}, ensure_ascii=False).encode() + b'\n')
    time.sleep(2)  # A file that was just written is hashed each time.
    return folder

  def Run(self, command: Sequence[Any]) -> tuple[float, float, str]:
    """Returns the seconds, the peak MB of all its processes together, and its output."""
    cache = self.scratch / 'cache'
    env = os.environ | {
      'LINGO_CACHE': str(cache),
      'HF_DATASETS_CACHE': str(cache),
      'HF_DATASETS_OFFLINE': '1',
    }
    with tempfile.TemporaryFile('w+') as out, tempfile.TemporaryFile('w+') as log:
      start, peak = time.perf_counter(), 0.0
      process = subprocess.Popen(
        list(map(str, command)), env=env, stdout=out, stderr=log, cwd=self.scratch
      )
      while process.poll() is None:
        peak = max(peak, _Megabytes(process.pid))
        time.sleep(0.05)
      seconds = time.perf_counter() - start
      for folder in cache, self.scratch / 'run':
        shutil.rmtree(folder, ignore_errors=True)
      out.seek(0), log.seek(0)
      if process.returncode:
        sys.exit(log.read())
      return seconds, peak, out.read().strip()

  def Compare(self, vocabulary: pathlib.Path, name: str, other: Sequence[str]) -> None:
    folder = self.Corpus(self.args.megabytes, self.args.shards)
    ours, _, tokens = self.Run([sys.executable, '-c', _CONVERT, folder, vocabulary])
    print(f'lingo: {ours:.1f} s for {int(tokens):,} tokens', flush=True)
    theirs, _, tokens = self.Run([*other, folder, vocabulary])
    print(
      f'{name}: {theirs:.1f} s for {int(tokens):,}; {theirs / ours:.2f} times as long'
    )

  def Peer(self) -> None:
    from lingo import hub

    peer = [sys.executable, '-c', _PEER]
    self.Compare(hub.File(_MODEL, 'tokenizer.json'), 'datasets.map', peer)

  def Pieces(self) -> None:
    self.Compare(self.pieces, 'baseline', [self.args.baseline, '-c', _CONVERT])

  def Lingo(
    self, command: str, folder: pathlib.Path, *flags: str
  ) -> tuple[float, float]:
    vocabulary = self.args.shared / 'lingvo' / 'wpm-ende-2k.voc'
    words = [command, '--model=lm.text.Tiny', '--logdir=run', f'--datadir={folder}']
    words += [f'--set=input.tokenizer.vocab_filepath={vocabulary}', *flags]
    return self.Run([*measuring.LINGO, *words])[:2]

  def Start(self) -> None:
    for megabytes, shards in (10, 1), (self.args.megabytes, 100):
      folder = self.Corpus(megabytes, shards)
      flags = '--max_steps=1', '--set=task.eval.start_eval_after=2'
      seconds, _ = self.Lingo('train', folder, *flags)
      print(
        f'One step on {megabytes} MB in {shards} files: {seconds:.1f} s', flush=True
      )

  def Memory(self) -> None:
    whole = self.args.megabytes
    for megabytes, shards in (whole // 10, 10), (whole, 100), (100, 500), (100, 5000):
      seconds, peak = self.Lingo('prepare', self.Corpus(megabytes, shards))
      print(
        f'{megabytes} MB in {shards} files: {peak:.0f} MB, {seconds:.1f} s', flush=True
      )


def _Megabytes(pid: int) -> float:
  """The memory of a process and its children, less mapped files, which can be dropped."""
  try:
    status = pathlib.Path(f'/proc/{pid}/status').read_text()
    tasks = pathlib.Path(f'/proc/{pid}/task').glob('*/children')
    children = [int(x) for file in tasks for x in file.read_text().split()]
  except OSError:
    return 0
  own = sum(map(int, re.findall(r'RssAnon:\s*(\d+)', status))) * 1024 / 1e6
  return own + sum(map(_Megabytes, children))


def Main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument('parts', nargs='*', default=['peer', 'start', 'memory'])
  parser.add_argument('--shared', type=pathlib.Path, default=measuring.DATA)
  parser.add_argument('--megabytes', type=int, default=1000)
  parser.add_argument('--shards', type=int, default=100, help='for peer and pieces')
  parser.add_argument('--captions', type=int, default=20, help='in a mean document')
  parser.add_argument('--baseline', default=sys.executable)
  args = parser.parse_args()
  if unknown := set(args.parts) - {'peer', 'pieces', 'start', 'memory'}:
    parser.error(f'{", ".join(unknown)}: choose from peer, pieces, start, memory')
  with tempfile.TemporaryDirectory() as scratch:
    bench = Bench(args, pathlib.Path(scratch))
    for name in args.parts:
      getattr(bench, name.title())()


if __name__ == '__main__':
  Main()
