"""Talks with a chat model. /new starts afresh, and Ctrl-D ends."""

import argparse
import contextlib
import itertools
import sys
from collections.abc import Iterator

from lingo import errors
from lingo.cli import flags, lines, predict

_OPTIONS = 'max_length temperature top_k top_p repetition_penalty seed system'.split()  # noqa: SIM905


def AddArguments(parser: argparse.ArgumentParser) -> None:
  flags.AddPredictor(parser)
  for name in _OPTIONS:
    parser.add_argument(f'--{name}', help=predict.OPTIONS[name].rpartition(': ')[2])


def _Typed() -> Iterator[str]:
  with contextlib.suppress(ImportError):
    import readline  # noqa: F401  It gives `input` editing and a history.
  with contextlib.suppress(EOFError):
    yield from (input('> ') for _ in itertools.count())
  print()


def Run(args: argparse.Namespace) -> None:
  is_typed, options = sys.stdin.isatty(), flags.Given(args, ['task', *_OPTIONS])
  predictor = flags.OpenPredictor(args, xla=is_typed)
  frontend = predictor._Open(flags.Given(args, ['task']))[0]
  if not hasattr(frontend, 'ChatPrompt'):
    raise errors.ConfigError('This is no chat model. Use `lingo predict`.')
  frontend = predictor._Open(options)[0]
  context = frontend.params.context
  room = context - min(frontend.settings.max_length, context // 2)
  messages: list[dict[str, str]] = []
  for line in filter(str.strip, _Typed() if is_typed else lines.StandardInput()):
    if line.strip() == '/new':
      messages = []
      continue
    messages.append({'role': 'user', 'content': line})
    while len(messages) > 1 and len(frontend.ChatPrompt(messages)) > room:
      errors.NoticeOnce('The context is full, so the oldest turns are forgotten.')
      del messages[:2]
    reply = ''
    with contextlib.suppress(*[KeyboardInterrupt] * is_typed):  # Ctrl-C ends a reply.
      for token in predictor.Generate(messages, **options):
        print(token.text, end='', flush=True)
        reply += token.text
    print(flush=True)
    messages.append({'role': 'assistant', 'content': reply})
