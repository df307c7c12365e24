"""What a release offered, every later one offers. Add a name on purpose; remove none."""

import ast
import pathlib
import re

import pytest

import surface
from lingo import config
from lingo.config import names, params
from lingo.model import experiment

_RELEASES = sorted((pathlib.Path(__file__).parent / 'promises').glob('*.txt'))


def test_the_public_names_are_pinned(golden):
  packages = surface.Packages()
  for package in packages:
    for name in package.__all__:
      assert hasattr(package, name)
  golden(
    ''.join(f'{p.__name__}.{name}\n' for p in packages for name in sorted(p.__all__))
  )


def _Holds(fact, facts):
  """A command may come to require fewer flags."""
  command, is_requirement, before = fact.partition('requires [')
  if not is_requirement:
    return fact in facts
  now = [x.partition('[')[2] for x in facts if x.startswith(f'{command}requires [')]
  return any(set(re.findall(r'\w+', x)) <= set(re.findall(r'\w+', before)) for x in now)


@pytest.mark.parametrize('release', _RELEASES, ids=lambda path: path.stem)
def test_arguments_fields_attributes_and_flags_of_a_release_remain(release):
  now, broken, owner = surface.Surface(), [], None
  for line in release.read_text().splitlines():
    if not line.startswith(' '):
      owner = line
      broken += [owner] * (owner not in now)
    elif not _Holds(line[1:], now.get(owner, ())):
      broken.append(f'{owner}:{line}')
  assert owner and broken == []


@pytest.mark.parametrize(
  'later, is_compatible',
  [
    (lambda x, y=1, z=2: 0, True),
    (lambda x, y=1, *, z=2: 0, True),
    (lambda x: 0, False),
    (lambda x, y: 0, False),
    (lambda x, y=2: 0, False),
    (lambda renamed, y=1: 0, False),
    (lambda x, z=2, y=1: 0, False),
    (lambda x, *, y=1: 0, False),
    (lambda x, y=1, *, z: 0, False),
  ],
)
def test_the_pins_notice_a_changed_signature(later, is_compatible):
  assert (surface.Facts(lambda x, y=1: 0) <= surface.Facts(later)) == is_compatible


def test_configs_name_built_in_classes_by_their_public_package():
  public = {package.__name__ for package in surface.Packages()}
  for model in config.GetAllRegisteredClasses().values():
    if names.IsBuiltIn(model.__module__):
      leaves = params.Leaves(experiment.ResolveExperiment(model)).values()
      ids = {names.IdOf(value) for value in leaves if isinstance(value, type)}
      assert {i for i in ids if i.partition(':')[0] not in public} == set()


def test_recipes_use_only_what_users_may():
  public = {package.__name__: package.__all__ for package in surface.Packages()}
  files = sorted((pathlib.Path(__file__).parents[1] / 'params').glob('*/*.py'))
  used = set()
  for file in files:
    nodes = list(ast.walk(ast.parse(file.read_text())))
    modules = {
      alias.name: f'{node.module}.{alias.name}'
      for node in nodes
      if isinstance(node, ast.ImportFrom)
      and re.match(r'lingo(?!\.params)', node.module)
      for alias in node.names
    }
    used |= {
      (modules[node.value.id], node.attr)
      for node in nodes
      if isinstance(node, ast.Attribute) and getattr(node.value, 'id', '') in modules
    }
  assert used and [x for x in used if x[1] not in public.get(x[0], ())] == []


def test_every_field_has_help_that_says_something():
  classes = (getattr(p, name) for p in surface.Packages() for name in p.__all__)
  terse = {
    (cls.__name__, path)
    for cls in classes
    if isinstance(cls, type) and issubclass(cls, config.Configurable)
    for path, field in params.AllFields(cls.Params())
    if len(field.help.split()) < 2
  }
  assert terse == set()
