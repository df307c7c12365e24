"""Writes a small working project: a task from its text file to its export, with tests."""

import argparse
import importlib.resources
import importlib.util
import keyword
import os
import pathlib
import re
import string
import subprocess
import sys

from lingo import errors

NEEDS_TENSORFLOW = False

# Where each template goes.
_FILES = {
  'README.md': 'README.md',
  'pyproject.toml': 'pyproject.toml',
  'layers.py': '$package/layers.py',
  'task.py': '$package/task.py',
  'spirals.py': '$package/spirals.py',
  'experiments.py': '$package/experiments.py',
  'test_project.py': 'tests/test_project.py',
}


def AddArguments(parser: argparse.ArgumentParser) -> None:
  parser.add_argument('folder', metavar='DIR', help='a new or empty folder')


def _PackageName(folder: pathlib.Path) -> str:
  name = re.sub(r'[^a-z0-9]+', '_', folder.name.lower()).strip('_')
  if not name[:1].isalpha():
    return f'project_{name}'.rstrip('_')
  spec = None if keyword.iskeyword(name) else importlib.util.find_spec(name)
  is_taken = (
    keyword.iskeyword(name) or name in ('tests', 'params') or (spec and spec.origin)
  )
  return f'{name}_project' if is_taken else name


def _SampleText() -> str:
  """The prose of Python's own documentation, each line once."""
  from pydoc_data import topics

  lines = (line.strip() for line in '\n'.join(topics.topics.values()).splitlines())
  prose = (line for line in lines if re.search(r'[a-z]+( [a-z]+){3}', line))
  return ''.join(f'{line}\n' for line in dict.fromkeys(prose))


def Run(args: argparse.Namespace) -> None:
  folder = pathlib.Path(args.folder).absolute()
  if any(folder.iterdir()) if folder.is_dir() else folder.exists():
    raise errors.UserError(
      f'{args.folder} exists and is not empty. Choose another name.'
    )
  package = _PackageName(folder.resolve())
  templates = importlib.resources.files('lingo.cli') / 'project'
  contents = {
    to: (templates / f'{name}.in').read_text('utf-8') for name, to in _FILES.items()
  }
  try:
    for name, content in (contents | {'$package/__init__.py': ''}).items():
      path = folder / string.Template(name).substitute(package=package)
      path.parent.mkdir(parents=True, exist_ok=True)
      path.write_text(string.Template(content).substitute(package=package), 'utf-8')
    (folder / 'data').mkdir()
    (folder / 'data/train.txt').write_text(_SampleText(), 'utf-8')
  except OSError as e:
    raise errors.UserError(f'Cannot write to {args.folder}: {e.strerror}.') from None
  model = f'{package}.experiments.Spacing'
  # Updating goldens is refused in CI, but this is a project's first.
  environment = {k: v for k, v in os.environ.items() if k != 'CI'}
  command = [
    sys.executable,
    '-B',
    '-m',
    'lingo',
    'golden',
    f'--model={model}',
    '--update',
  ]
  if subprocess.run(
    command, cwd=folder, env=environment, stdout=subprocess.DEVNULL
  ).returncode:
    raise errors.RunError(f'{args.folder} is written, but its golden is not.')
  print(
    f'Wrote {args.folder}. From there:\n'
    f'  lingo train --model={model} --datadir=data --logdir=run\n  pytest'
  )
