"""Finds the command to run. Nothing here imports TensorFlow, so `--help` is instant."""

import argparse
import importlib
import importlib.metadata
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from lingo import errors, startup
from lingo.cli import flags

# Each is a module of this package, with `AddArguments(parser)` and `Run(args)`.
COMMANDS = (
  'train',
  'eval',
  'decode',
  'predict',
  'score',
  'embed',
  'chat',
  'serve',
  'harness',
  'export',
  'list',
  'show',
  'diff',
  'inspect',
  'verify',
  'tune',
  'compile',
  'golden',
  'data',
  'prepare',
  'cache',
  'sweep',
  'compare',
  'replay',
  'bisect',
  'audit',
  'report',
  'new',
  'port',
  'detection-metrics',
)


class Parser(argparse.ArgumentParser):
  """Reports a mistake in one line, with the nearest flag or command."""

  def error(self, message: str) -> NoReturn:
    raise errors.ConfigError(f'{message.rstrip(".")}. See `{self.prog} --help`.')

  def Parse(self, argv: Sequence[str]) -> argparse.Namespace:
    args, unknown = self.parse_known_args(argv)
    if unknown:
      flag = unknown[0].partition('=')[0]
      hint = errors.Suggest(flag, self._option_string_actions, 0)
      raise errors.ConfigError(
        f'Unknown argument {flag!r}.{hint} See `{self.prog} --help`.'
      )
    return args


def _Module(command: str) -> Any:
  return importlib.import_module(f'lingo.cli.{command.replace("-", "_")}')


def _Help() -> str:
  lines = [f'  {name:19}{_Module(name).__doc__.splitlines()[0]}' for name in COMMANDS]
  return '\n'.join(
    [
      'usage: lingo COMMAND [flags]',
      '',
      *lines,
      '',
      '`lingo COMMAND --help` lists its flags.',
    ]
  )


def _Dispatch(argv: Sequence[str]) -> int | None:
  name, *rest = argv or ['--help']
  if name in ('-h', '--help', 'help', '--version'):
    print(importlib.metadata.version('lingo-tf') if name == '--version' else _Help())
    return 0
  if name not in COMMANDS:
    raise errors.ConfigError(
      f'Unknown command {name!r}.{errors.Suggest(name, COMMANDS, 99)}'
    )
  module = _Module(name)
  args = argparse.Namespace(flags=rest)
  if not getattr(module, 'TAKES_ANY_FLAGS', False):
    parser = Parser(
      prog=f'lingo {name}', description=module.__doc__, allow_abbrev=False
    )
    module.AddArguments(parser)
    args = parser.Parse(rest)
  if getattr(module, 'NEEDS_TENSORFLOW', True):
    startup.TuneForCommand()
  with flags.Resolved(args) as resolved:
    return module.Run(resolved)


def Main(argv: Sequence[str] | None = None) -> int:
  return startup.RunCommand(lambda: _Dispatch(sys.argv[1:] if argv is None else argv))
