"""Every name here is promised for all later releases. Add one on purpose; remove none."""

import importlib
import pkgutil

import lingo
from lingo import config
from lingo.config import names, params
from lingo.model import experiment


def Packages():
  roots = lingo, importlib.import_module('lingo.tasks')
  found = [
    m
    for root in roots
    for m in pkgutil.iter_modules(root.__path__, f'{root.__name__}.')
  ]
  chosen = {m.name for m in found if m.ispkg} - {
    'lingo.params',
    'lingo.tasks',
    'lingo.tools',
  }
  compat = pkgutil.iter_modules(importlib.import_module('lingo.compat').__path__)
  chosen |= {f'lingo.compat.{m.name}' for m in compat if not m.name.startswith('_')}
  return [lingo, *map(importlib.import_module, sorted(chosen - {'lingo.compat'}))]


def test_the_public_names_are_pinned(golden):
  for package in Packages():
    for name in package.__all__:
      assert hasattr(package, name)
  golden(
    ''.join(f'{p.__name__}.{name}\n' for p in Packages() for name in sorted(p.__all__))
  )


def test_configs_name_built_in_classes_by_their_public_package():
  public = {package.__name__ for package in Packages()}
  for model in config.GetAllRegisteredClasses().values():
    if names.IsBuiltIn(model.__module__):
      leaves = params.Leaves(experiment.ResolveExperiment(model)).values()
      ids = {names.IdOf(value) for value in leaves if isinstance(value, type)}
      assert {i for i in ids if i.partition(':')[0] not in public} == set()
