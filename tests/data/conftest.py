import numpy as np
import pytest

from lingo import data


class NumberInput(data.RecordInput):
  """A line 'n' becomes 1 + n % 13 copies of n."""

  def _Features(self):
    return {'n': data.Feature(np.int64), 'ids': data.Feature(np.int32, (None,))}

  def _Examples(self, record):
    n = int(record.value)
    yield {'n': n, 'ids': [n] * (1 + n % 13)}


@pytest.fixture(scope='session')
def numbers(tmp_path_factory):
  """Makes the Params of an input over files of consecutive numbers."""
  folder = tmp_path_factory.mktemp('numbers')
  ranges = {
    'one': range(1),
    'a': range(100),
    'b': range(1000, 1037),
    'c': range(2000, 2103),
    'big': range(10_000, 20_000),
    'empty': range(0),
  }
  for name, values in ranges.items():
    (folder / name).write_text(''.join(f'{n}\n' for n in values))

  def Params(source, **fields):
    if isinstance(source, str):
      source = data.SimpleDataSource.Params().Set(file_pattern=source)
    p = NumberInput.Params().Set(datadir=str(folder), file_datasource=source)
    return p.Set(**fields)

  return Params
