"""Answers over HTTP, in OpenAI's protocol. If LINGO_API_KEY is set, requests need it."""

import argparse
import contextlib
import os
from typing import Any

from lingo import errors
from lingo.cli import flags

_LIMITS = {
  'max_body_bytes': (25 << 20, 'of a request'),
  'max_prompt_tokens': (None, "of an input; by default, the model's context"),
  'max_output_tokens': (2048, 'that a request may ask for'),
  'max_batch': (32, 'how many texts are generated at once'),
  'max_queue': (128, 'how many more requests may wait'),
}


def AddArguments(parser: argparse.ArgumentParser) -> None:
  flags.AddPredictor(parser)
  parser.add_argument('--host', default='127.0.0.1', help='default: 127.0.0.1')
  parser.add_argument('--port', type=int, default=8000, help='default: 8000; 0 is any')
  parser.add_argument('--name', help='the only `model` to answer to; by default, any')
  parser.add_argument(
    '--follow', action='store_true', help="swap in the run's new checkpoints"
  )
  for name, (default, meaning) in _LIMITS.items():
    shown = meaning + (f' (default: {default:,})' if default else '')
    parser.add_argument(f'--{name}', type=int, default=default, metavar='N', help=shown)


def Run(args: argparse.Namespace) -> None:
  for module in (
    'starlette',
    'uvicorn',
    'pydantic',
    'prometheus_client',
    'python_multipart',
  ):
    errors.ImportExtra(module, 'serve')
  from lingo.runtime.serving.server import gate, process, routes, worker
  from lingo.runtime.storage import run_directory

  for name, value in flags.Given(args, _LIMITS).items():
    if value < (least := int(name != 'max_queue')):
      raise errors.ConfigError(f'--{name} must be at least {least}; got {value}.')
  if (key := os.environ.get('LINGO_API_KEY')) == '':
    raise errors.ConfigError('LINGO_API_KEY is empty. Give it a value, or unset it.')
  directory = run_directory.RunDirectory(args.logdir) if args.follow else None
  if directory and (args.checkpoint or not directory.exists):
    raise errors.ConfigError('--follow needs a run directory, and no --checkpoint.')

  def Load(checkpoint: Any) -> worker.Served:
    chosen = argparse.Namespace(**vars(args) | {'checkpoint': checkpoint})
    predictor = flags.OpenPredictor(chosen, xla=True)
    return worker.Served(predictor, flags.Given(args, ['task']), args.max_batch)

  with process.Bind(args.host, args.port, bool(key)) as bound:
    name = (
      args.name or args.pretrained or os.path.basename(os.path.abspath(args.logdir))
    )
    limits = gate.Limits(**{k: getattr(args, k) for k in _LIMITS})
    service = routes.Service(Load(args.checkpoint), name, bool(args.name), limits)
    follower = directory and process.Follower(service, directory, Load)
    with follower or contextlib.nullcontext():
      process.Serve(service, bound, key)
