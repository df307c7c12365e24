"""How far a mesh's losses are from one device's, over 30 steps with dropout."""

import json
import pathlib
import tempfile

import corpus

import lingo

_CASES = {
  'lm.text.Tiny': [{'mesh': 'data:2,fsdp:2,model:2'}],
  'lm.text.Moe': [{'mesh': 'expert:2,fsdp:2'}, {'xla': False}],
}


def _Losses(model: str, folder: pathlib.Path, plan: dict[str, object]) -> list[float]:
  changes = {f'task.train.plan.{name}': value for name, value in plan.items()}
  changes |= {'DROPOUT': 0.1, 'task.train.summary_interval_steps': 1}
  changes |= {'task.eval.interval_steps': 0}
  logdir = tempfile.mkdtemp(dir=folder)
  session = lingo.Session(model, logdir, datadir=folder, overrides=changes)
  session.Train(30)
  return [record['loss'] for record in session.History()]


def Main() -> None:
  lingo.TuneProcess()
  with tempfile.TemporaryDirectory() as scratch:
    corpus.Write(folder := pathlib.Path(scratch))
    for model, plans in _CASES.items():
      expected = _Losses(model, folder, {})
      for plan in plans:
        pairs = zip(_Losses(model, folder, plan), expected, strict=True)
        gap = max(abs(found / loss - 1) for found, loss in pairs)
        print(json.dumps({'model': model} | plan | {'largest gap': gap}), flush=True)


if __name__ == '__main__':
  Main()
