import html.parser
import json
import os
import shutil
import subprocess

import pytest

import lingo
from lingo import model
from lingo.runtime.analysis import page

_HOSTILE = (
  '<img src=x onerror="document.title=1"><script>document.title=1</script>&amp;'
)


class _Dom(html.parser.HTMLParser):
  def __init__(self, text):
    super().__init__()
    self.tags, self.classes, self.text = set(), [], ''
    self.feed(text)

  def handle_starttag(self, tag, attrs):
    self.tags.add(tag)
    self.classes.append(dict(attrs).get('class'))

  def handle_data(self, data):
    self.text += data


@pytest.mark.slow
def test_a_browser_shows_the_marks_and_users_text_as_text(project):
  if not (browser := shutil.which('chromium')):
    (pytest.fail if os.environ.get('CI') else pytest.skip)('Chromium is not installed')
  project.WriteData('data', {181: '0.5 0.5 30'})
  changes = {'task.train.stages': [model.Stage(5), model.Stage(0)], 'task.name': 'fit'}
  changes['task.train.summary_interval_steps'] = 1
  lingo.Session(
    f'{project.code}:Experiment', 'run', datadir='data', overrides=changes
  ).Train()
  project.Edit('class Gain', f'# {_HOSTILE}\nclass Gain')
  project('train', '--from=run@20', '--logdir=<i>', '--without=train.txt:181')
  (folder := project.folder / 'run' / 'decoder_test').mkdir()
  (folder / 'outputs-00000030.jsonl').write_text(json.dumps({_HOSTILE: _HOSTILE}))
  (folder / 'score-00000030.txt').write_text('bleu: 31.234567\n')
  project.layers.write_text('raise SystemExit')  # A report imports none of it.
  found, _ = project('report', 'run', '<i>', '--out=report.html', '--json')
  marks = [[tuple(mark[:2]) for mark in run['marks']] for run in found['runs']]
  assert marks == [[(5, 'stage'), (23, 'spike')], [(5, 'stage'), (20, 'branch')]]

  flags = '--headless', '--no-sandbox', '--disable-background-networking', '--dump-dom'
  flags += (
    f'--user-data-dir={project.folder}/profile',
    '--host-resolver-rules=MAP * ~NOTFOUND',
  )
  command = [browser, *flags, (project.folder / 'report.html').as_uri()]
  dom = _Dom(subprocess.run(command, capture_output=True, text=True, timeout=60).stdout)
  assert {'svg', 'polyline'} <= dom.tags and not dom.tags & {
    'img',
    'script',
    'i',
    'link',
  }
  assert {'stage', 'branch', 'spike'} <= set(dom.classes) and dom.text.count(
    _HOSTILE
  ) == 3
  for text in 'task.train.without', '["train.txt:181"]', '31.235', 'run, <i>':
    assert text in dom.text


def test_a_long_curve_keeps_its_spike_and_attributes_stay_text():
  points = [(step, 9.0 if step == 5432 else 1.0) for step in range(100_000)]
  chart = page.Chart('"><b>', [page.Line(0, 'run', points, [])]).markup
  drawn = chart.partition('points="')[2].partition('"')[0].split()
  assert len(drawn) <= 1000 and len({x.split(',')[1] for x in drawn}) == 2
  assert 'b' not in _Dom(chart).tags


def test_labels_of_events_do_not_overlap():
  marks = [(step, 'branch', '') for step in (40, 45, 80)]
  chart = page.Chart('', [page.Line(0, '', [(0, 1.0), (100, 2.0)], marks)]).markup
  assert (chart.count('class="branch"'), chart.count('>branch<')) == (3, 2)
