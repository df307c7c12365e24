import logging
import os
import pathlib

import hypothesis
import pytest

from lingo import startup

startup.ChooseKernels()
startup.ImportTensorFlow()
startup.ShowLog()
logging.getLogger('lingo').propagate = True  # For `caplog`.
startup.SplitCpu(4)

hypothesis.settings.register_profile(
  'seeded', derandomize=True, deadline=None, max_examples=30, database=None
)
hypothesis.settings.load_profile('seeded')

_TESTS = pathlib.Path(__file__).resolve().parent


@pytest.fixture(scope='session')
def shared_data():
  """The folder of public data sets beside the checkout."""
  folder = _TESTS.parents[1] / 'shared' / 'data'
  if not folder.is_dir():
    (pytest.fail if os.environ.get('CI') else pytest.skip)(f'{folder} is absent')
  return folder


@pytest.fixture(scope='session')
def reference():
  """The folder of values recorded from Lingvo 0.13.1."""
  return _TESTS / 'reference'


@pytest.fixture(scope='session', autouse=True)
def _private_cache(tmp_path_factory):
  os.environ['LINGO_CACHE'] = str(tmp_path_factory.mktemp('cache'))


@pytest.fixture
def cli(capsys):
  """Runs `lingo ARGS...` in this process; returns its status, output and errors."""
  from lingo.cli import main

  def Run(*args):
    capsys.readouterr()
    status = main.Main([str(arg) for arg in args])
    return status, *capsys.readouterr()

  return Run


@pytest.fixture(scope='session')
def fashion_mnist():
  folder = pathlib.Path('/usr/share/datasets/fashion-mnist')
  if not folder.is_dir():
    refuse = pytest.fail if os.environ.get('CI') else pytest.skip
    refuse("Debian's dataset-fashion-mnist is not installed")
  return folder
