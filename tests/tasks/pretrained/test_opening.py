"""`--pretrained` in the place of a run."""

import json
import tempfile

import pytest

import families


@pytest.mark.slow
@pytest.mark.parametrize('key', ['chat', 'gpt2', 't5', 'whisper'])
def test_commands_read_a_published_model(key, tmp_path, cli, monkeypatch):
  line = (families.FAMILIES | families.RECORDED)[key].write(tmp_path)[0]
  (scratch := tmp_path / 'scratch').mkdir()
  monkeypatch.setattr(tempfile, 'tempdir', str(scratch))
  model, data = f'--pretrained={tmp_path}/model', f'--datadir={tmp_path}'
  settings = {'whisper': ['--set=LANGUAGE=en'], 'gpt2': ['--set=SEQ_LEN=16']}.get(
    key, []
  )
  for command in (
    ('predict', model, line.format(data=tmp_path)),
    ('show', model),
    ('inspect', model),
    ('data', model, data, *settings),
    ('export', model, f'--out={tmp_path}/export'),
    ('eval', model, data, '--json', *settings),
  ):
    status, out, err = cli(*command)
    assert status == 0 and out, (command, err)
  assert json.loads(out)['loss'] > 0 and not list(scratch.glob('lingo-*'))
  assert cli('decode', model, data, '--dataset=dev', *settings)[0] == 0


@pytest.mark.parametrize(
  'flags, message',
  [
    ([], 'Give the --logdir of a run, or --pretrained'),
    (['--pretrained=a', '--logdir=b'], 'either --pretrained or --logdir'),
    (['--pretrained=a', '--checkpoint=best'], 'either --pretrained or --checkpoint'),
  ],
)
def test_a_command_needs_exactly_one_model(flags, message, cli):
  status, _, err = cli('eval', *flags)
  assert status == 2 and message in err
