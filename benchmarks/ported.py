"""Runs Lingvo's `image.mnist.LeNet5` in Lingvo and, through `lingo port`, in lingo."""

import argparse
import os
import pathlib
import subprocess
import sys
import tempfile
import time

# Prints the CPU seconds that a batch of the training input takes.
_INPUT = """
import sys, time
from {package} import input_generator as inputs
tf, p = inputs.tf, inputs.MnistTrainInput.Params().Set(ckpt=sys.argv[1])
if {is_lingvo}:
  tf.disable_eager_execution()
  batch, session = p.Instantiate().GetPreprocessedInputBatch(), tf.Session()
  fetch = lambda: session.run(batch)
else:
  fetch = p.Instantiate().TrainBatches().__next__
for count in (10, 200):
  start = time.process_time()
  for _ in range(count):
    fetch()
print((time.process_time() - start) / count)
"""


def _Run(*command, folder):
  """Returns a command's seconds and output."""
  start = time.monotonic()
  env = os.environ | {'PYTHONPATH': str(folder), 'LINGO_COMPILE_CACHE': '0'}
  done = subprocess.run(
    list(map(str, command)), capture_output=True, text=True, env=env
  )
  if done.returncode:
    sys.exit(done.stderr[-3000:])
  return time.monotonic() - start, done.stdout


def _Accuracy(logdir):
  lines = max(logdir.glob('eval_test*/score-*.txt')).read_text().splitlines()
  return dict(line.split(': ') for line in lines)['accuracy']


def Main():
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument(
    '--tasks', required=True, help="tasks/image of Lingvo's repository"
  )
  parser.add_argument('--datadir', required=True, help="Fashion-MNIST's four files")
  parser.add_argument('--lingvo', default='build/peers/lingvo/bin/python')
  parser.add_argument('--steps', type=int, default=500)
  args = parser.parse_args()
  with tempfile.TemporaryDirectory() as name:
    work, python, steps = pathlib.Path(name), sys.executable, args.steps
    data, lingo = work / 'data', [python, '-m', 'lingo']
    convert = [python, '-m', 'lingo.tools.keras2ckpt', f'--dataset={args.datadir}']
    _Run(*convert, f'--out={data}', folder=work)
    _Run(*lingo, 'port', args.tasks, f'--out={work}/image', folder=work)
    theirs = [
      *(args.lingvo, '-m', 'lingvo.trainer', '--model=mnist.LeNet5'),
      *(f'--logdir={work}/Lingvo', '--run_locally=cpu', '--mode=sync'),
      f'--model_params_override=input.ckpt:"{data}";train.max_steps:{steps};'
      f'task.train.max_steps:{steps}',
    ]
    ours = f'--logdir={work}/lingo'
    model = [f'--model={work}/image/params/mnist.py:LeNet5', f'--set=input.ckpt={data}']
    jobs = 'controller,trainer_client', f'evaler_once_test@{steps}'
    commands = {
      'Lingvo': [[*theirs, f'--job={job}'] for job in jobs],
      'lingo': [
        [*lingo, 'train', ours, *model, f'--max_steps={steps}'],
        *([*lingo, job, ours, '--dataset=test'] for job in ('eval', 'decode')),
      ],
    }
    print('| Framework | Accuracy | CPU for a batch | Train | Evaluate | Decode |')
    for who, package in (('Lingvo', 'lingvo.tasks.image'), ('lingo', 'image')):
      is_lingvo = who == 'Lingvo'
      folder = pathlib.Path(args.tasks, 'params') if is_lingvo else work
      times = [f'{_Run(*command, folder=folder)[0]:.0f} s' for command in commands[who]]
      script = _INPUT.format(package=package, is_lingvo=is_lingvo)
      cpu = _Run(
        args.lingvo if is_lingvo else python, '-c', script, data, folder=folder
      )[1]
      cells = who, _Accuracy(work / who), f'{1000 * float(cpu):.1f} ms', *times
      print('|', ' | '.join(cells), '|', flush=True)


if __name__ == '__main__':
  Main()
