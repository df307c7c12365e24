"""Gives pytest the option `--update_goldens` and the fixture `golden`."""

from collections.abc import Callable

import pytest
from absl import flags

from lingo import errors
from lingo.testing import updating


def pytest_addoption(parser: pytest.Parser) -> None:
  parser.addoption('--update_goldens', action='store_true', help=updating.HELP)


def pytest_configure(config: pytest.Config) -> None:
  if config.getoption('update_goldens'):
    try:
      updating.RefuseInCi()
    except errors.UserError as e:
      raise pytest.UsageError(str(e)) from None
    flags.FLAGS['update_goldens'].value = True
    config.add_cleanup(flags.FLAGS['update_goldens'].unparse)


@pytest.fixture
def golden(request: pytest.FixtureRequest) -> Callable[..., None]:
  """`golden(value, name='', rtol=, atol=)` compares with a file named after the test."""
  from lingo.testing import golden_files

  test = request.node.nodeid.partition('::')[2].replace('::', '.')
  return golden_files.GoldensOfTest(request.path, test).Compare
