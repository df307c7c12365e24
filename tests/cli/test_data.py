import json

import pytest

import toys
from lingo import config, data, model
from lingo.runtime.parallel import train_step


class Mixed(toys.Lm):
  def Train(self):
    mix = data.SimpleDataSource.Params().Set(file_pattern='a.txt,b.txt', weights=[3, 1])
    return self._Input(mix)

  def Dev(self):
    return self._Input(data.SimpleDataSource.Params().Set(file_pattern='dev.txt'))


class Staged(Mixed):
  def Task(self):
    p = super().Task()
    p.train.stages = [model.Stage(3), model.Stage(input=self.Train().Set(batch_size=4))]
    return p


@pytest.fixture
def corpus(tmp_path):
  (tmp_path / 'dev.txt').write_text('the cat €\n', 'utf-8')
  toys.WriteCorpus(tmp_path / 'a.txt')
  return toys.WriteCorpus(tmp_path / 'b.txt', seed=1)


def test_shows_examples_shares_and_unknown_tokens(cli, corpus):
  flags = ['data', f'--model={__file__}:Mixed', '--datadir', corpus]
  shown = json.loads(cli(*flags, '--step=7', '--json')[1])
  assert shown['shares'] == {'a.txt': 0.75, 'b.txt': 0.25}
  assert len(shown['examples']) == 6 and shown['padding_waste'] == 0
  for example in shown['examples']:
    name, line = example['origin'].split(':')
    lines = (corpus / name).read_text().splitlines(keepends=True) * 2
    near = lines[int(line) - 2] + ''.join(lines[int(line) - 1 :][:4])
    assert example['features']['tokens'].strip() in near
  status, out, _ = cli(*flags, '--dataset=dev')
  assert status == 0 and 'dev.txt:1' in out and 'the cat <unk>' in out
  assert not any(line.isspace() for line in out.splitlines())
  assert 'unknown tokens: 0.000%' not in out
  assert cli(*flags, '--dataset=dev', '--step=9')[0] == cli(*flags, '--step=-1')[0] == 2


def test_shows_what_a_run_trained_on_in_every_stage(cli, corpus, monkeypatch):
  seen = []
  take_step = train_step.TrainStep.__call__

  def Spy(self, number, batch, *args):
    seen.append(
      [[*ids, labels[-1]] for ids, labels in zip(batch.ids, batch.labels, strict=True)]
    )
    return take_step(self, number, batch, *args)

  monkeypatch.setattr(train_step.TrainStep, '__call__', Spy)
  overrides = {'task.train.max_steps': 6, 'task.train.plan.xla': False}
  session = toys.Trained(
    corpus / 'run', overrides, f'{__file__}:Staged', datadir=corpus, seed=5
  )
  with config.UseAssets(session.logdir / 'assets'):
    tokenizer = session.config.input.tokenizer.Instantiate()
  for number in (2, 3, 5):
    shown = json.loads(
      cli('data', '--logdir', session.logdir, f'--step={number}', '--json')[1]
    )
    texts = [example['features']['tokens'] for example in shown['examples']]
    assert texts == [tokenizer.DecodeDocument(row) for row in seen[number]]
