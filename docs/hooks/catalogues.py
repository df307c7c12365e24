"""The pages that list the commands, the experiments and the pretrained families."""

import argparse
import inspect
import json
import re
from collections.abc import Iterator

import api_pages
import surface
from lingo import config
from lingo.cli import harness
from lingo.config import names
from lingo.tasks import pretrained
from markup import Code, Docstring, Heading, Table, Text


def Anchor(command: str) -> str:
  return command.removeprefix('python -m ').replace(' ', '-')


def _Flag(action: argparse.Action) -> list[str]:
  choices = '|'.join(map(str, action.choices or ()))
  value = action.metavar or choices or action.dest.upper()
  count = action.nargs if isinstance(action.nargs, int) else 1
  value = ' '.join(value if isinstance(value, tuple) else [value] * count)
  usage = ', '.join(action.option_strings)
  if action.nargs != 0:
    usage += ('=' if action.nargs is None else ' ') + value if usage else value
  if action.nargs in ('*', '+'):
    usage += '...'
  meaning = (action.help or '') % vars(action)
  is_given = action.default not in (None, False, '', []) and 'default' not in meaning
  default = Code(str(action.default)) if is_given else ''
  return [Code(usage), 'Required' if action.required else default, Text(meaning)]


def _Flags(parser: argparse.ArgumentParser) -> Iterator[str]:
  shown = [
    action
    for action in parser._actions
    if action.dest != 'help' and action.help != argparse.SUPPRESS
  ]
  groups = [a for a in shown if isinstance(a, argparse._SubParsersAction)]
  yield Table(
    ['Flag', 'Default', 'Meaning'], (_Flag(a) for a in shown if a not in groups)
  )
  for group in groups:
    about = {choice.dest: choice.help for choice in group._choices_actions}
    for name, command in group.choices.items():
      yield f'With {Code(name)}: {Text(about.get(name) or "")}'
      yield from _Flags(command)


def Commands() -> Iterator[str]:
  yield '# Commands'
  yield (
    'Each prints the same with `--help`. Results go to standard output, and progress to'
    ' standard error.'
  )
  parsers = surface.Parsers()
  parsers['lingo harness'] = argparse.ArgumentParser(description=harness.__doc__)
  for name, parser in sorted(parsers.items()):
    yield Heading(2, name.removeprefix('python -m '), Anchor(name))
    yield Docstring(parser.description)
    yield from _Flags(parser)
    yield Docstring(parser.epilog)


def BuiltInExperiments() -> dict[str, type]:
  registered = config.GetAllRegisteredClasses().items()
  return {name: cls for name, cls in registered if names.IsBuiltIn(cls.__module__)}


def _Comment(cls: type, setting: str) -> str:
  """The nearest comment that the source has beside a setting."""
  sources = (inspect.getsource(c) for c in cls.__mro__ if setting in vars(c))
  found = (re.search(rf'^ +{setting}\b[^=\n]*= .*?  # (.*)', s, re.M) for s in sources)
  return next((match[1] for match in found if match), '')


def Experiments() -> Iterator[str]:
  yield '# Experiments'
  yield (
    'Give a name to `--model`, and change a setting with `--set NAME=VALUE`. `lingo show '
    '--model=NAME` prints the whole config.'
  )
  for name, cls in BuiltInExperiments().items():
    yield Heading(2, name, name)
    yield Docstring(cls.__doc__)
    yield Table(
      ['Setting', 'Value', 'Meaning'],
      (
        [Code(key), Code(api_pages.Value(getattr(cls, key))), Text(_Comment(cls, key))]
        for key in dir(cls)
        if key.isupper() and not key.startswith('_')
      ),
    )


def Families(api: api_pages.Api) -> Iterator[str]:
  yield '# Pretrained families'
  yield "By the `model_type` in a model's `config.json`. See [the guide](../pretrained.md)."
  for name, family in sorted(pretrained.Families().items()):
    yield Heading(2, name, name)
    yield Docstring(family.__doc__)
    yield Table(
      ['In lingo', 'In transformers', 'Experiment'],
      (
        [
          api.Link(task),
          Code(head.architecture),
          head.recipe and f'[{Code(head.recipe)}](experiments.md#{head.recipe})',
        ]
        for task, head in family.HEADS.items()
      ),
    )
    yield f'It reads {", ".join(map(Code, family.DEFAULTS))}.'
    if fixed := [Code(f'{k}: {json.dumps(x)}') for k, x in family.FIXED.items()]:
      yield f'It requires {", ".join(fixed)}.'
