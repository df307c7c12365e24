"""Answers each line of standard input with a line; a line break in it is shown as \\n."""

import argparse
import json

from lingo.cli import flags, lines

_WORTH_COMPILING = 400  # Tokens.
_TOKEN_FIELDS = 'text', 'id', 'log_prob', 'finish_reason'
OPTIONS = {
  'batch_size': 'how many lines run at once',
  'max_length': 'the most tokens to produce',
  'beam_size': 'search: how many hypotheses are kept',
  'alpha': 'search: the exponent of the length penalty',
  'n_best': 'search: print so many results, each after its score',
  'temperature': 'sampling: divides the logits; 0 takes the likeliest token',
  'top_k': 'sampling: choose among so many of the likeliest tokens',
  'top_p': 'sampling: choose among the fewest tokens that have this probability',
  'repetition_penalty': 'sampling: over 1, lowers the logits of tokens seen so far',
  'seed': 'sampling: the seed',
  'system': 'chat: the system message',
  'source_prefix': "text to text: what goes before each line, as in 'summarize: '",
  'language': 'Whisper: the code of what is spoken',
  'translate': 'Whisper: True gives an English translation',
}


def AddArguments(parser: argparse.ArgumentParser) -> None:
  flags.AddPredictor(parser)
  lines.AddArguments(parser)
  for name, description in OPTIONS.items():
    parser.add_argument(f'--{name}', help=description)
  parser.add_argument(
    '--raw', action='store_true', help='print line breaks as they are'
  )
  parser.add_argument(
    '--stop', action='append', metavar='TEXT', help='sampling: end before this; repeats'
  )
  parser.add_argument(
    '--stream', action='store_true', help='print each token as it comes'
  )
  parser.add_argument(
    '--log_probs', action='store_true', help='print a line of JSON for each token'
  )


def Run(args: argparse.Namespace) -> None:
  options = flags.Given(args, [*OPTIONS, 'task', 'stop'])
  if args.stop and not args.raw:
    options['stop'] = [text.replace('\\n', '\n') for text in args.stop]
  is_long = (args.max_length or '').isdecimal() and int(
    args.max_length
  ) >= _WORTH_COMPILING
  predictor = flags.OpenPredictor(args, xla=is_long or lines.IsTyped(args))

  def Shown(text: str) -> str:
    return text if args.raw else text.replace('\r', '\\r').replace('\n', '\\n')

  if not (args.stream or args.log_probs):
    options |= {'interactive': True} if lines.IsTyped(args) else {}
    for result in predictor.Stream(lines.Read(args), **options):
      print(Shown(result), flush=True)
    return
  generate = predictor._Generator(0 if args.log_probs else None, options)
  for line in lines.Read(args):
    for token in generate(line):
      if args.log_probs:
        print(json.dumps({k: getattr(token, k) for k in _TOKEN_FIELDS}), flush=True)
      else:
        print(Shown(token.text), end='', flush=True)
    print(end='' if args.log_probs else '\n', flush=True)
