import os
import pathlib
import runpy
import subprocess
import sys
import zipfile

import pytest

from lingo.cli import main

_HERE = pathlib.Path(__file__).parent
_RUN = _HERE / 'lingvo_run'


@pytest.fixture(scope='session')
def port(tmp_path_factory):
  """Returns where `lingo port` has put a file or a tree, of which nothing may lack."""

  def Port(source, name='ported'):
    out = tmp_path_factory.mktemp('port') / name
    assert main.Main(['port', str(source), f'--out={out}']) == 0
    return out / source.name if source.is_file() else out

  return Port


@pytest.fixture(scope='session')
def client(port):
  """Returns the names in a file of `clients`, which is written for Lingvo, once ported."""
  return lambda name: runpy.run_path(str(port(_HERE / 'clients' / f'{name}.py')))


@pytest.fixture(scope='session')
def lingvo_run():
  """An experiment for Lingvo, with a checkpoint and logits that Lingvo wrote."""
  return _RUN


@pytest.fixture(scope='session')
def ported(port):
  """The `--model` of that experiment, ported."""
  file = port(_RUN / 'experiment.py')
  return f'{file.rename(file.with_name("ported_tones.py"))}:ToneNet'


@pytest.fixture(scope='session')
def wheel(tmp_path_factory):
  """The `lingvo` folder of Lingvo's wheel, with its Python files alone."""
  folder = tmp_path_factory.mktemp('wheel')
  command = [
    sys.executable,
    '-m',
    'pip',
    'download',
    '--quiet',
    '--no-deps',
    '-d',
    folder,
  ]
  wanted = [
    '--python-version=3.10',
    '--platform=manylinux_2_17_x86_64',
    '--platform=manylinux2014_x86_64',
    'lingvo==0.13.1',
  ]
  done = subprocess.run([*command, *wanted], capture_output=True, text=True)
  if done.returncode:
    (pytest.fail if os.environ.get('CI') else pytest.skip)(f'No Lingvo: {done.stderr}')
  with zipfile.ZipFile(next(folder.glob('*.whl'))) as archive:
    archive.extractall(
      folder, [name for name in archive.namelist() if name.endswith('.py')]
    )
  return folder / 'lingvo'
