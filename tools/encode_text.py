"""Encodes text as pieces, ids or TFRecords.

python -m lingo.tools.encode_text train.en --vocab=en-de.voc
python -m lingo.tools.encode_text 'train.en|train.de' --vocab=en-de.voc \\
    --format=tfrecord --out=train.tfrecord

Pieces and ids have a line for each line, with tabs between columns. A TFRecord holds,
for each column, the features NAME and NAME_ids; the names are `text`, or `source` and
`target`, or those of the columns.
"""

import argparse
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from lingo import errors, fs, startup


def _Load(path: str) -> Any:
  """Returns the tokenizer for a vocabulary file."""
  from lingo import text

  if path.endswith('.model'):
    p = text.SentencePieceTokenizer.Params().Set(spm_model=path)
  else:
    cls = text.CharTokenizer if path.endswith('.json') else text.WpmTokenizer
    p = cls.Params().Set(vocab_filepath=path)
  return p.Instantiate()


def _Ids(tokenizer: Any, text: str) -> list[int]:
  from lingo.data import tally

  ids = tokenizer.Encode(text)
  tally.Tokens(ids, tokenizer)
  return ids


def _Rows(args: argparse.Namespace) -> Iterator[dict[str, str]]:
  from lingo.data import files, records

  options = files.ReadOptions(encoding=args.encoding, columns=tuple(args.column))
  file_set = files.FileSet.Parse(args.pattern, options)
  for record in records.ReadRecords(file_set, args.format != 'tfrecord'):
    texts = record.Texts()
    if not texts:
      raise errors.DataError(f'{record.file}:{record.line}: holds no text.')
    if isinstance(record.value, dict):
      yield {k: v for k, v in record.value.items() if isinstance(v, str)}
    else:
      names = {1: ['text'], 2: ['source', 'target']}.get(len(texts))
      yield dict(
        zip(names or map('text{}'.format, range(len(texts))), texts, strict=True)
      )


def _WriteRecords(
  path: str, rows: Iterable[dict[str, str]], tokenizer: Any, gzip: bool
) -> None:
  import tensorflow as tf

  with tf.io.TFRecordWriter(path, 'GZIP' if gzip else '') as writer:
    for row in rows:
      example = tf.train.Example()
      for name, value in row.items():
        feature = example.features.feature
        feature[name].bytes_list.value.append(value.encode())
        feature[f'{name}_ids'].int64_list.value.extend(_Ids(tokenizer, value))
      writer.write(example.SerializeToString(deterministic=True))


def Run(args: argparse.Namespace) -> None:
  if args.format == 'tfrecord' and not args.out:
    raise errors.UserError('--format=tfrecord needs --out.')
  startup.ImportTensorFlow()
  from lingo.data import tally

  tokenizer = _Load(args.vocab)
  show = tokenizer.IdToPiece if args.format == 'pieces' else str
  lines = (
    '\t'.join(' '.join(map(show, _Ids(tokenizer, v))) for v in row.values()) + '\n'
    for row in _Rows(args)
  )
  if not args.out:
    with tally.Reporting(args.pattern):
      sys.stdout.writelines(lines)
    return
  with fs.Publishing(args.out) as draft, tally.Reporting(args.pattern):
    if args.format == 'tfrecord':
      _WriteRecords(str(draft), _Rows(args), tokenizer, args.out.endswith('.gz'))
    else:
      with draft.open('w', encoding='utf-8') as file:
        file.writelines(lines)


def Main(argv: Sequence[str] | None = None) -> int:
  parser = argparse.ArgumentParser(
    description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
  )
  parser.add_argument('pattern', help='Text, parallel text, CSV, TSV or JSON Lines.')
  parser.add_argument(
    '--vocab',
    required=True,
    help='Word pieces, a SentencePiece `.model` or a `.json` of characters.',
  )
  parser.add_argument(
    '--format', choices=('pieces', 'ids', 'tfrecord'), default='pieces'
  )
  parser.add_argument('--out', help='The file to write. Default: standard output.')
  parser.add_argument('--column', action='append', default=[], help='One to read.')
  parser.add_argument('--encoding', default='utf-8', help='That of the input.')
  args = parser.parse_args(argv)
  return startup.RunCommand(lambda: Run(args))


if __name__ == '__main__':
  sys.exit(Main())
