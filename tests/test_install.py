"""Installs lingo as a user would, and runs the demo outside the checkout."""

import importlib.metadata
import json
import os
import pathlib
import subprocess
import sys
import sysconfig
import venv

import pytest

_CHECKOUT = pathlib.Path(__file__).parents[1]


def Run(*command, **kwargs):
  done = subprocess.run(command, capture_output=True, text=True, **kwargs)
  assert done.returncode == 0, done.stderr
  return done


@pytest.mark.slow
@pytest.mark.parametrize('source', ['wheel', 'git'])
def test_the_demo_runs_beside_a_users_own_params_and_tasks(tmp_path, source):
  package = f'git+{_CHECKOUT.as_uri()}'
  if source == 'wheel':
    Run(sys.executable, '-m', 'pip', 'wheel', '--no-deps', '-w', tmp_path, package)
    (package,) = tmp_path.glob('*.whl')
  venv.create(tmp_path / 'env')
  python = tmp_path / 'env/bin/python'
  Run(sys.executable, '-m', 'pip', '--python', python, 'install', '--no-deps', package)
  # Borrows the dependencies. A path listed so does not bring the editable install along.
  (site,) = tmp_path.glob('env/lib/python*/site-packages')
  (site / 'borrowed.pth').write_text(sysconfig.get_path('purelib'))

  home = tmp_path / 'project'
  (home / 'tasks').mkdir(parents=True)
  for own in ('params.py', 'tasks/__init__.py'):
    (home / own).write_text('raise SystemExit("lingo imported the user\'s module")')
  here = {'cwd': home, 'env': os.environ | {'PYTHONPATH': str(home)}}
  assert (
    str(site)
    in Run(python, '-c', 'import lingo.tasks as t; print(t.__file__)', **here).stdout
  )
  lingo = python.with_name('lingo')
  trained = Run(
    lingo,
    'train',
    '--model=lm.python_docs.Demo',
    '--logdir=run',
    '--max_steps=40',
    '--json',
    **here,
  )
  assert json.loads(trained.stdout)['dev']['perplexity'] < 600
  if not importlib.metadata.version('tensorflow').startswith('2.20.'):  # Never silent.
    assert 'tensorflow' not in trained.stderr.lower() and 'absl' not in trained.stderr
  assert (
    Run(lingo, 'predict', '--logdir=run', input='The list\n', **here).stdout.count('\n')
    == 1
  )
