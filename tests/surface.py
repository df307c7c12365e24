"""All that a program can rely on, as facts under the name of what they describe.

`python tests/surface.py > tests/promises/<release>.txt` records a release.
"""

import argparse
import contextlib
import dataclasses
import importlib
import inspect
import pathlib
import pkgutil
import re
from unittest import mock

import lingo
from lingo import config
from lingo.cli import main
from lingo.config import names, text

_DOCS = pathlib.Path(__file__).parents[1] / 'docs'


def _Modules(package):
  return list(
    pkgutil.iter_modules(importlib.import_module(package).__path__, f'{package}.')
  )


def Packages():
  found = {m.name for m in _Modules('lingo') + _Modules('lingo.tasks') if m.ispkg}
  found.add('lingo.errors')
  found -= {'lingo.params', 'lingo.tasks', 'lingo.tools', 'lingo.compat'}
  found |= {m.name for m in _Modules('lingo.compat') if '._' not in m.name}
  return [lingo, *map(importlib.import_module, sorted(found))]


def Value(value):
  if isinstance(value, config.Params):
    return Value(value.cls) if 'cls' in value else 'Params'
  return getattr(value, '__name__', None) or text.Format(value).replace('\n', '\\n')


def Arguments(name, function):
  """A new argument with a default, after the others, leaves these facts true."""
  parameters = list(inspect.signature(function).parameters.values())
  variadic = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
  required = [
    p.name for p in parameters if p.default is p.empty and p.kind not in variadic
  ]
  yield f'{name}({", ".join(required)})'
  for index, p in enumerate(parameters):
    if p.kind in variadic:
      yield f'{name} takes {"*" if p.kind is p.VAR_POSITIONAL else "**"}'
    elif p.default is not p.empty:
      place = '' if p.kind is p.KEYWORD_ONLY else f' at {index}'
      yield f'{name} takes {p.name}={Value(p.default)}{place}'
    elif p.kind is p.KEYWORD_ONLY:
      yield f'{name} takes {p.name} by keyword'


def _Fields(p, prefix=''):
  for key, value in p.IterParams():
    if key != 'cls':
      yield f'field {prefix}{key}={Value(value)}'
    if type(value) is config.Params:
      yield from _Fields(value, f'{prefix}{key}.')


def _Members(cls, public, hooks, inherited):
  bases = [b for b in cls.__mro__[1:] if b in public]
  yield from (f'is a {base.__name__}' for base in bases)
  listed = {name for base in bases for name in dir(base)}
  for name in dir(cls):
    definer = next((b for b in cls.__mro__ if name in vars(b)), object)
    is_public = not name.startswith('_') or name in hooks
    is_own = inherited or definer is cls or name not in listed
    if is_public and is_own and names.IsBuiltIn(definer.__module__):
      member = getattr(cls, name)
      yield from (
        Arguments(name, member)
        if inspect.isroutine(member) and callable(member)
        else [name]
      )
  if dataclasses.is_dataclass(cls):
    yield from (field.name for field in dataclasses.fields(cls))


def Facts(thing, public=(), hooks=('__init__', '__call__'), inherited=True):
  if inspect.isfunction(thing):
    return set(Arguments('call', thing))
  if inspect.ismodule(thing) and names.IsBuiltIn(thing.__name__):
    own = (
      item
      for item in inspect.getmembers(thing, inspect.isfunction)
      if item[1].__module__ == thing.__name__ and not item[0].startswith('_')
    )
    return {fact for item in own for fact in Arguments(*item)}
  if not inspect.isclass(thing):
    return set()
  fields = _Fields(thing.Params()) if issubclass(thing, config.Configurable) else ()
  return {*fields, *_Members(thing, public, hooks, inherited)}


def _StandsFor(thing, original, hooks):
  """An adapter does, if each passes for the other and it has all the original's facts."""
  if thing is original or not (inspect.isclass(thing) and inspect.isclass(original)):
    return thing is original
  return (
    original in thing.__mro__
    and issubclass(original, thing)
    and Facts(original, (), hooks) <= Facts(thing, (), hooks)
  )


def _Flags(parser):
  for action in parser._actions:
    if isinstance(action, argparse._SubParsersAction):
      for name, command in action.choices.items():
        yield from (f'{name} {flag}' for flag in _Flags(command))
      continue
    for flag in set(action.option_strings or [action.dest]) - {'-h', '--help'}:
      yield f'{flag} {type(action).__name__.strip("_")} {action.nargs} {action.default!r}'
      yield from (f'{flag}={choice}' for choice in action.choices or ())
  yield f'requires {sorted(a.dest for a in parser._actions if a.required)}'


def _ParserOf(entry, *argv):
  with (
    mock.patch.object(
      argparse.ArgumentParser, 'parse_known_args', autospec=True, side_effect=SystemExit
    ) as parse,
    contextlib.suppress(SystemExit),
  ):
    entry(list(argv))
  return parse.call_args.args[0]


def Parsers():
  """By what is typed. The flags of `lingo harness` are the harness's own."""
  commands = (name for name in main.COMMANDS if name != 'harness')
  modules = ['lingo.trainer', *(m.name for m in _Modules('lingo.tools'))]
  return {f'lingo {name}': _ParserOf(main.Main, name) for name in commands} | {
    f'python -m {name}': _ParserOf(importlib.import_module(name).Main)
    for name in modules
  }


def Hooks():
  """The methods with an underscore that are public, because the manual names them."""
  manual = ''.join(page.read_text() for page in _DOCS.rglob('*.md'))
  return {'__init__', '__call__', *re.findall(r'\b_[A-Z]\w+', manual)}


def Surface(inherited=True):
  """Without `inherited`, a class and an alias leave out what is listed elsewhere."""
  things = {
    f'{package.__name__}.{name}': getattr(package, name)
    for package in sorted(Packages(), key=lambda p: 'compat' in p.__name__)
    for name in package.__all__
  }
  public = {x for x in things.values() if inspect.isclass(x)}
  hooks, surface, first = Hooks(), {}, {}
  for name, thing in things.items():
    original = first.setdefault(id(thing), name)
    if original == name or inherited:
      surface[name] = Facts(thing, public, hooks, inherited)
      surface[name] |= {
        f'is {k}'
        for k, x in things.items()
        if inherited and _StandsFor(thing, x, hooks)
      }
    else:
      surface[name] = {f'is {original}'} if callable(thing) else set()
  for name, cls in config.GetAllRegisteredClasses().items():
    if names.IsBuiltIn(cls.__module__):
      surface[f'--model={name}'] = {k for k in dir(cls) if k[0].isupper()}
  return surface | {name: set(_Flags(parser)) for name, parser in Parsers().items()}


if __name__ == '__main__':
  for owner, facts in sorted(Surface(inherited=False).items()):
    print(owner, *sorted(facts), sep='\n ')
