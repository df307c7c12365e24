"""Learns a vocabulary from text files.

python -m lingo.tools.build_vocab train.en train.de --vocab_size=8000 --out=en-de.voc
"""

import argparse
import sys
from collections.abc import Sequence

from lingo import fs, startup

_TOKENIZERS = {
  'wpm': 'WpmTokenizer',
  'spm': 'SentencePieceTokenizer',
  'char': 'CharTokenizer',
}


def Run(args: argparse.Namespace) -> None:
  startup.ImportTensorFlow()
  from lingo import text
  from lingo.data import files, records

  options = files.ReadOptions(encoding=args.encoding, columns=tuple(args.column))
  lines = (
    line
    for pattern in args.patterns
    for record in records.ReadRecords(files.FileSet.Parse(pattern, options))
    for line in record.Texts()
  )
  p = getattr(text, _TOKENIZERS[args.type]).Params().Set(vocab_size=args.vocab_size)
  with fs.Publishing(args.out) as draft:
    draft.write_bytes(p.Instantiate().Learn(lines))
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
