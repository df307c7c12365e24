import subprocess
import sys

import pytest

from lingo import config, errors

_EXPERIMENT = """
import lingo
@lingo.RegisterSingleTaskModel
class Mine(lingo.SingleTaskModelParams):
  pass
"""


@pytest.fixture(autouse=True)
def _private_registry(monkeypatch):
  config.GetAllRegisteredClasses()
  monkeypatch.setattr(config.registry, '_REGISTERED', dict(config.registry._REGISTERED))


def test_finds_by_key_module_and_file(tmp_path, monkeypatch):
  assert config.GetClass('lm.text.Tiny') is config.GetClass('lingo.params.lm.text.Tiny')
  (tmp_path / 'mine_a.py').write_text(_EXPERIMENT)
  monkeypatch.chdir(tmp_path)
  assert config.GetClass('mine_a.Mine') is config.GetClass(f'{tmp_path}/mine_a.py:Mine')
  with pytest.raises(LookupError, match=r"Did you mean 'lm.text.Tiny'"):
    config.GetClass('lm.text.Tini')


def test_an_import_error_in_the_users_file_is_shown_as_itself(tmp_path, monkeypatch):
  (tmp_path / 'mine_b.py').write_text('import no_such_package')
  monkeypatch.chdir(tmp_path)
  for name in ('mine_b.Mine', 'mine_b.py:Mine'):
    with pytest.raises(ModuleNotFoundError, match='no_such_package'):
      config.GetClass(name)


def test_only_a_notebook_may_repeat_a_key(tmp_path):
  (tmp_path / 'mine_c.py').write_text(_EXPERIMENT * 2)
  with pytest.raises(errors.ConfigError, match='already registered'):
    config.GetClass(f'{tmp_path}/mine_c.py:Mine')
  for _ in range(2):
    newest = config.RegisterSingleTaskModel(
      type('Cell', (), {'__module__': 'notebook'})
    )
  assert config.GetClass('notebook.Cell') is newest


def test_help_and_configs_need_no_tensorflow():
  code = (
    'import sys, lingo.config; from lingo.cli import main; main.Main(["--help"]);'
    'assert "tensorflow" not in sys.modules'
  )
  done = subprocess.run([sys.executable, '-c', code], capture_output=True, text=True)
  assert (done.returncode, done.stderr) == (0, '')
  assert 'train' in done.stdout
