import pytest

import parallel_toys


@pytest.fixture(scope='session')
def texts(tmp_path_factory):
  return parallel_toys.WriteTexts(tmp_path_factory.mktemp('texts'))
