import pathlib
import re

import pytest

_RUN = pathlib.Path(__file__).parent / 'lingvo_run'
_IMPORTS = {
  'import lingvo.compat as tf': 'import tensorflow as tf',
  'from lingvo.core import': 'from lingo.compat import',
  'from lingvo import model_registry': 'from lingo.compat import model_registry',
}


@pytest.fixture(scope='session')
def lingvo_run():
  """An experiment for Lingvo, with a checkpoint and logits that Lingvo wrote."""
  return _RUN


@pytest.fixture(scope='session')
def ported(tmp_path_factory):
  """The `--model` of that experiment, with its three imports changed."""
  source = (_RUN / 'experiment.py').read_text()
  file = tmp_path_factory.mktemp('ported') / 'ported_tones.py'
  file.write_text(re.sub('|'.join(_IMPORTS), lambda m: _IMPORTS[m[0]], source))
  return f'{file}:ToneNet'
