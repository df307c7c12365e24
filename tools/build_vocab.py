"""Learns a vocabulary from text files.

python -m lingo.tools.build_vocab train.en train.de --vocab_size=8000 --out=en-de.voc
"""

import argparse
import sys
from collections.abc import Iterator, Sequence

from lingo import fs, startup

_TOKENIZERS = {
  'wpm': 'WpmTokenizer',
  'spm': 'SentencePieceTokenizer',
  'char': 'CharTokenizer',
}


def Run(args: argparse.Namespace) -> None:
  startup.ImportTensorFlow()
  from lingo import text
  from lingo.data import files, records, tally

  options = files.ReadOptions(encoding=args.encoding, columns=tuple(args.column))

  def Lines(counted: tally.Tally) -> Iterator[str]:
    for pattern in args.patterns:
      for record in records.ReadRecords(files.FileSet.Parse(pattern, options)):
        yield from record.Texts()
    counted.RaiseFaults()

  p = getattr(text, _TOKENIZERS[args.type]).Params().Set(vocab_size=args.vocab_size)
  with fs.Publishing(args.out) as draft, tally.Reporting('The text') as counted:
    draft.write_bytes(p.Instantiate().Learn(Lines(counted)))
  print(f'Wrote {args.out}', file=sys.stderr)


def Main(argv: Sequence[str] | None = None) -> int:
  parser = argparse.ArgumentParser(
    description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
  )
  parser.add_argument('patterns', nargs='+', help='Text, CSV, TSV or JSON Lines.')
  parser.add_argument('--out', required=True, help='The vocabulary file to write.')
  parser.add_argument('--vocab_size', type=int, default=4096, help='The most pieces.')
  parser.add_argument(
    '--type',
    choices=_TOKENIZERS,
    default='wpm',
    help='Word pieces (the default), a SentencePiece model or characters.',
  )
  parser.add_argument('--column', action='append', default=[], help='One to read.')
  parser.add_argument('--encoding', default='utf-8', help='That of the files.')
  args = parser.parse_args(argv)
  return startup.RunCommand(lambda: Run(args))


if __name__ == '__main__':
  sys.exit(Main())
