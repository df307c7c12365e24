"""Trains Lingvo's own experiments in Lingvo and, ported, in lingo.

python benchmarks/lingvo_tasks/compare.py LINGVO_CHECKOUT [--time] [NAME...]
"""

import argparse
import os
import pathlib
import shutil
import subprocess
import sys
import tempfile

import data

_HERE = pathlib.Path(__file__).absolute().parent
_ROOT = _HERE.parents[1]
_STEPS = {
  'Translator': '400 800 1200 --decode',
  'Punctuator': '100 300',
  'LanguageModel': '50 100 200',
  'Recognizer': '100 600 --decode',
  'DenseLm': '10 30',
}


def Main():
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument('checkout', type=pathlib.Path, help="Lingvo's repository")
  parser.add_argument('names', nargs='*', default=list(_STEPS))
  parser.add_argument('--time', action='store_true', help='time steps 20 to 80')
  parser.add_argument('--lingvo', default=_ROOT / 'build/peers/lingvo/bin/python')
  args = parser.parse_intermixed_args()
  work = pathlib.Path(tempfile.mkdtemp(prefix='lingvo-tasks-'))
  tasks = work / 'lingvo/tasks'
  for family in 'asr', 'lm', 'mt', 'punctuator':
    shutil.copytree(args.checkout / 'lingvo/tasks' / family, tasks / family)
  shutil.copy(_HERE / 'sizes.py', tasks)
  data.Write(_ROOT.parent / 'shared/data', work / 'data')
  os.environ.update(LINGVO_TASKS_DATA=str(work / 'data'), PYTHONPATH=str(work / 'out'))
  # It reports the parts of these families that lingo leaves out, which none of ours uses.
  subprocess.run(
    [sys.executable, '-m', 'lingo', 'port', tasks, f'--out={work}/out/ported']
  )
  for name in args.names:
    what = ['--time', '20', '80'] if args.time else ['--steps', *_STEPS[name].split()]
    theirs, ours = work / f'{name}-lingvo', work / name
    print(name, 'in Lingvo', flush=True)
    subprocess.check_call(
      [args.lingvo, _HERE / 'in_lingvo.py', tasks, name, theirs, *what]
    )
    print(name, 'in lingo', flush=True)
    command = [sys.executable, _HERE / 'in_lingo.py', name, ours, *what]
    subprocess.check_call([*command, f'--imported={theirs}'])
  shutil.rmtree(work)


if __name__ == '__main__':
  Main()
