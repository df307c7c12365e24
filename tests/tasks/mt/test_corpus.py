import re

import pytest

from lingo.cli import main

_ROWS = [(f'dog {i}', f'Hünd {i}') for i in range(20)]


def Table(template, header=''):
  return header + ''.join(template.format(*row) + '\n' for row in _ROWS)


@pytest.fixture
def show(tmp_path, capsys):
  def Show(contents, *flags, encoding='utf-8'):
    for name, content in contents.items():
      (tmp_path / name).write_text(content, encoding)
    command = ['data', '--model=mt.text.Tiny', f'--datadir={tmp_path}', '--batches=1']
    status = main.Main([*command, *flags])
    out, err = capsys.readouterr()
    return status, err if status else out

  return Show


def _AssertRead(result, examples=19):
  status, out = result
  assert status == 0, out
  assert f' {examples} examples' in out
  assert re.search(r"For example, .*source 'dog (\d)', target 'Hünd \1'", out)


@pytest.mark.parametrize('header', ['Deutsch,English\n', 'deu,eng\n', 'German,en\n'])
def test_a_header_in_other_words_gives_the_direction(show, header):
  _AssertRead(show({'train.csv': Table('{1},{0}', header)}))


@pytest.mark.parametrize('names', [('Satz', 'Phrase'), ('text de', 'text en')])
def test_a_doubtful_header_asks_for_the_columns(show, names):
  status, err = show({'train.csv': Table('{1},{0}', ','.join(names) + '\n')})
  assert status == 2 and 'Which column is the source' in err
  _AssertRead(show({}, f'--set=COLUMNS={names[1]},{names[0]}'))


@pytest.mark.parametrize(
  'content, encoding',
  [
    (Table('{};{}', 'en;de\n'), 'cp1252'),
    (Table('{1}\t{0}', 'German\tEnglish\n'), 'utf-16-le'),
    (Table('{}\t{}\tCC-BY 2.0'), 'utf-8'),
  ],
  ids=['cp1252', 'utf-16-le', 'third column'],
)
def test_the_advice_works_for_every_data_set(show, content, encoding):
  status, err = show({'train.csv': content, 'dev.csv': content}, encoding=encoding)
  assert status == 2
  advice = re.search(r'--set \S+', err)[0].split()
  for dataset in 'train', 'dev':
    _AssertRead(show({}, f'--dataset={dataset}', *advice), 20)


def test_empty_sides_are_skipped_and_counted(show):
  result = show({'train.tsv': Table('{}\t{}', 'dog\t\n\tHund\n'), 'dev.tsv': 'a\tb'})
  _AssertRead(result, 20)
  assert 'skipped 2 (blank on one side; first at train.tsv:1)' in result[1]


def test_a_blank_last_line_may_be_a_missing_translation(show):
  status, err = show({'train.en': 'a\n\nc\nd\n', 'train.de': 'A\nB\nC\n\n'})
  assert status == 2 and 'train.en:2' in err and 'aligned in two ways' in err


def test_half_a_dev_set_is_an_error(show):
  status, err = show(dict.fromkeys(['train.en', 'train.de', 'dev.eng', 'dev.de'], 'a'))
  assert status == 2 and 'has dev.de but no dev.en, only dev.eng' in err


@pytest.mark.parametrize(
  'setting',
  [
    'BATCH_TOKENS=1000000000',
    'MAX_LENGTH=1000000000',
    'VOCAB_SIZE=1000000000',
    'input.num_buckets=1000000',
  ],
)
def test_absurd_sizes_are_refused(show, setting):
  status, err = show({'train.tsv': Table('{}\t{}')}, f'--set={setting}')
  assert status == 2 and 'the limit is' in err
