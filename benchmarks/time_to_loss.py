"""Times `lm.shakespeare.Fast` against nanoGPT's recipe in PyTorch, in turns."""

import argparse
import json
import pathlib
import subprocess
import tempfile

import measuring

_HERE = pathlib.Path(__file__).resolve().parent
_LOSS = 1.877  # The validation loss of `lm.shakespeare.NanoGpt`.


def Turn(datadir: pathlib.Path, python: pathlib.Path) -> dict:
  command = [python, '-m', 'steps.pytorch_recipe', datadir / 'input.txt']
  runs = {
    variant: json.loads(subprocess.check_output([*command, variant], cwd=_HERE))
    for variant in ('eager', 'compiled')
  }
  fastest = min(run['seconds'] for run in runs.values())
  with tempfile.TemporaryDirectory() as cache:
    for name in 'first run', 'second run':  # The second finds its step compiled.
      run = measuring.Train('lm.shakespeare.Fast', str(datadir), LINGO_CACHE=cache)
      if run['dev loss'] > _LOSS:
        raise SystemExit(f'The loss is {run["dev loss"]}, short of {_LOSS}.')
      runs[name] = run | {'share': round(run['seconds'] / fastest, 3)}
  return runs


def Main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument(
    '--datadir', type=pathlib.Path, required=True, help='the folder of Tiny Shakespeare'
  )
  parser.add_argument(
    '--environments', type=pathlib.Path, default=_HERE.parent / 'build/peers'
  )
  parser.add_argument('--turns', type=int, default=3)
  args = parser.parse_args()
  python = args.environments.resolve() / 'pytorch/bin/python'
  if not python.exists():
    raise SystemExit(f'There is no {python}. Run `make bench` first.')
  for _ in range(args.turns):
    print(json.dumps(Turn(args.datadir.resolve(), python)), flush=True)


if __name__ == '__main__':
  Main()
