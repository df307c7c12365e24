"""Every registered experiment against its golden. To refresh: `make goldens`."""

import pathlib

import pytest

from lingo import config, testing

_FOLDER = pathlib.Path(__file__).parent / 'goldens'
_NAMES = [
  name
  for name, cls in config.GetAllRegisteredClasses().items()
  if cls.__module__.startswith('lingo.params.')
]


@pytest.mark.parametrize('name', _NAMES)
def test_experiment_matches_its_golden(name):
  testing.CheckExperiment(name, _FOLDER)


def test_every_golden_has_an_experiment():
  assert sorted(path.stem for path in _FOLDER.glob('*.txt')) == sorted(_NAMES)
