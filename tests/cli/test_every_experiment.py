"""Every command that takes a model or a run, on a tiny copy of every experiment."""

import json
import shutil

import pytest

import families
from lingo import config
from lingo.cli import main

_NAMES = [
  name
  for name, cls in config.GetAllRegisteredClasses().items()
  if cls.__module__.startswith('lingo.params.')
]
_FAMILIES = {family.model: key for key, family in families.RECORDED.items()}
_FAMILIES |= {'lm.gpt2': 'gpt2', 'bert.text.Classifier': 'classifier', 'bert': 'masked'}
_OWN_SETTINGS = {
  'image.fashion_mnist.ConvNet': ['CHANNELS=(2,2,2)'],
  'lm.python_docs.Demo': ['VOCAB_SIZE=256'],
  'mt.multi30k.Progressive': [
    'FIRST_LAYERS=1',
    'NUM_LAYERS=2',
    'FIRST_STEPS=1',
    'LAST_STEPS=20',
  ],
  'mt.wmt.ProgressiveBig': ['NUM_LAYERS=4'],
}
# The first six have tests for each kind of model. The rest take no experiment.
_ELSEWHERE = {'golden', 'score', 'embed', 'chat', 'serve', 'harness'}
_ELSEWHERE |= {'sweep', 'list', 'new', 'port', 'detection-metrics', 'cache'}


@pytest.mark.slow
@pytest.mark.parametrize('name', _NAMES)
def test_every_command_runs(name, tmp_path, cli):
  key = next(
    (v for k, v in _FAMILIES.items() if name.startswith(k)), name.partition('.')[0]
  )
  family = (families.FAMILIES | families.RECORDED)[key]
  data, run = tmp_path / 'data', tmp_path / 'run'
  data.mkdir()
  line = family.write(data)[0].format(data=data)
  if name.startswith('lm.shakespeare'):
    shutil.move(data / 'train.txt', data / 'input.txt')
  settings = [
    text
    for text in family.Overrides(data)
    if not text.startswith(('--', 'task.stack['))
    and (
      not text[0].isupper() or hasattr(config.GetClass(name), text.partition('=')[0])
    )
  ]
  flags = [f'--set={text}' for text in [*settings, *_OWN_SETTINGS.get(name, [])]]
  logdir, export = f'--logdir={run}', tmp_path / 'export'
  # These two compile several steps each. Rounding swamps a random T5's gradients.
  is_first = name == family.model and key not in ('t5', 'whisper', 'preferences')
  commands = [
    ('train', f'--model={name}', logdir, f'--datadir={data}', '--max_steps=2', *flags),
    *(
      (command, logdir, '--json')
      for command in ('eval', 'show', 'inspect', 'data', 'prepare')
    ),
    *[('decode', logdir, '--json')] * (key != 'masked'),
    ('export', logdir, f'--out={export}'),
    ('diff', run, name),
    ('compare', run),
    ('report', run, f'--out={tmp_path}/report.html'),
    ('bisect', run, run),
    *[('replay', logdir, '--step=2'), ('audit', logdir)]
    * (name == 'image.fashion_mnist.ConvNet'),
    *[('verify', logdir, '--precision=bf16-o1', '--steps=1', '--json')] * is_first,
    *[('compile', logdir, '--mesh=data:2', '--json')] * (is_first and key != 'asr'),
    *[('tune', logdir, '--steps=1', '--json')]
    * (is_first and key in ('image', 'classifier')),
  ]
  for command in commands:
    status, out, err = cli(*command)
    assert status == 0 and out, (command, err)
  asked = [line, *['--task=tags'] * (key == 'joint')]
  answers = [
    cli('predict', f'--logdir={folder}', *asked)[:2] for folder in (run, export)
  ]
  assert answers[0] == answers[1] and answers[0][0] == 0
  tried = {command[0] for command in commands} | {'predict', 'decode', 'verify', 'tune'}
  tried |= {'compile', 'replay', 'audit'}
  assert tried | _ELSEWHERE == set(main.COMMANDS)


def test_decode_writes_in_the_order_of_the_input_with_line_numbers(tmp_path, cli):
  family = families.FAMILIES['mt']
  family.write(tmp_path)
  sources = [' '.join(['red'] * (1 + 7 * i % 12)) for i in range(12)]
  (tmp_path / 'test.en').write_text('\n'.join(sources) + '\n')
  (tmp_path / 'test.de').write_text(''.join(f'rot {i}\n' for i in range(12)))
  flags = [f'--set={text}' for text in family.Overrides(tmp_path)]
  run = tmp_path / 'run'
  status, _, err = cli(
    'train',
    '--model=mt.text.Tiny',
    f'--logdir={run}',
    f'--datadir={tmp_path}',
    '--max_steps=0',
    *flags,
  )
  assert status == 0 and 'train: ' in err and 'train.en' in err
  assert cli('decode', f'--logdir={run}')[0] == 0
  rows = list(
    map(
      json.loads, (run / 'decoder_test/outputs-00000000.jsonl').read_text().splitlines()
    )
  )
  assert [(r['file'], r['line'], r['key'], r['reference']) for r in rows] == [
    ('test.en', i + 1, source, f'rot {i}') for i, source in enumerate(sources)
  ]
  lines = (run / 'decoder_test/decoder_out_000000000.txt').read_text().splitlines()
  assert lines[::3] == [
    f'test.en:{i + 1}\t{source}' for i, source in enumerate(sources)
  ]
