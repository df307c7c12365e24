import shutil
import subprocess
import sys

import pytest

import families

_EXPERIMENT = """
import lingo
from lingo.params.lm import text
from lingo.tasks import lm
from words import SUFFIX

open('imported', 'w').close()

class Shouting(lm.Continuation):
  def PredictWindow(self, run, lines):
    return [x.upper() + SUFFIX for x in super().PredictWindow(run, lines)]

class Model(lm.LanguageModel):
  def FrontendParams(self):
    p = super().FrontendParams()
    return Shouting.Params().Set(tokenizer=p.tokenizer, context=p.context)

class Mine(text.Tiny):
  def Task(self):
    return super().Task().Set(cls=Model)
"""


@pytest.mark.slow
def test_an_export_brings_its_frontend_and_runs_it_only_when_trusted(tmp_path):
  def Lingo(*args):
    command = [sys.executable, '-m', 'lingo', *args]
    return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

  (project := tmp_path / 'project').mkdir()
  (project / 'mine.py').write_text(_EXPERIMENT)
  (project / 'words.py').write_text("SUFFIX = '!!'\n")
  family = families.FAMILIES['lm']
  family.write(tmp_path)
  flags = [f'--set={text}' for text in family.Overrides(tmp_path)]
  Lingo(
    'train', '--model=project/mine.py:Mine', '--logdir=run', '--max_steps=0', *flags
  )
  assert 'mine.py; words.py' in Lingo('export', '--logdir=run', '--out=export').stderr
  shutil.rmtree(project)
  (tmp_path / 'imported').unlink()
  refused = Lingo('predict', '--logdir=export', 'the')
  assert refused.returncode == 2 and '--trust_code' in refused.stderr
  assert not (tmp_path / 'imported').exists()
  answer = Lingo('predict', '--logdir=export', '--trust_code', 'the').stdout
  assert answer.endswith('!!\n') and answer.replace('\\n', '').isupper()
