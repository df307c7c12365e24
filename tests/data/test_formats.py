"""The same records, however they are saved or laid out."""

import bz2
import gzip
import io
import json
import lzma
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
from PIL import Image

import families
import toys
from lingo import config, data, errors
from lingo.data import files, formats, layouts, records, splits
from lingo.model import experiment
from lingo.tasks import asr

_ROWS = [{'text': f'the {i} é cat', 'n': i} for i in range(40)]


def Tar(members):
  with tarfile.open(fileobj=(file := io.BytesIO()), mode='w') as archive:
    for name, content in members.items():
      info = tarfile.TarInfo(name)
      info.size = len(content)
      archive.addfile(info, io.BytesIO(content))
  return file.getvalue()


def Encoded(name, rows):
  stem, _, ending = name.rpartition('.')
  zstd = lambda x: pa.compress(x, 'zstd', asbytes=True)  # noqa: E731
  squeeze = {'gz': gzip.compress, 'bz2': bz2.compress, 'xz': lzma.compress, 'zst': zstd}
  if ending in squeeze:
    return squeeze[ending](Encoded(stem, rows))
  file = io.BytesIO()
  match ending:
    case 'parquet':
      pyarrow.parquet.write_table(pa.Table.from_pylist(rows), file, row_group_size=7)
    case 'feather':
      pyarrow.feather.write_feather(pa.Table.from_pylist(rows), file)
    case 'arrow':
      with pa.ipc.new_stream(
        file, (table := pa.Table.from_pylist(rows)).schema
      ) as writer:
        writer.write_table(table)
    case 'json':
      return json.dumps(rows, indent=1).encode()
    case 'tar':
      return Tar({f'{i:03}.json': json.dumps(x).encode() for i, x in enumerate(rows)})
    case 'txt':
      return ''.join('\t'.join(row.values()) + '\n' for row in rows).encode()
    case _:
      return ''.join(json.dumps(row) + '\n' for row in rows).encode()
  return file.getvalue()


def Write(folder, name, rows):
  (folder / name).parent.mkdir(parents=True, exist_ok=True)
  (folder / name).write_bytes(rows if isinstance(rows, bytes) else Encoded(name, rows))


def Read(folder, pattern, *columns):
  part = files.FileSet((pattern,), files.ReadOptions(columns=columns), str(folder))
  return [record.value for record in records.ReadRecords(part)]


def Input(model, folder, overrides=(), dataset='train'):
  changes = config.overrides.Collect(overrides)
  p = experiment.ResolveExperiment(model, changes, folder)
  with config.UseAssets(None):
    source = experiment.Dataset(p, dataset).Instantiate()
  source.Fit()
  return source


def Numbers(source, count=3):
  batches = (next(x).batch for x in [source.TrainBatches()] * count)
  return [x.tolist() for batch in batches for x in batch.Flatten() if x.dtype != object]


_NAMES = (
  'a.parquet a.arrow a.feather a.json a.tar a.tar.gz a.json.zst a.jsonl.xz a.jsonl.bz2'
)


@pytest.mark.parametrize('name', _NAMES.split())
def test_each_format_gives_the_records_or_names_the_damage(tmp_path, name):
  Write(tmp_path, name, _ROWS)
  assert Read(tmp_path, name, 'Text', 'n') == [
    {'Text': x['text'], 'n': x['n']} for x in _ROWS
  ]
  with pytest.raises(
    errors.DataError, match=rf"{name}:1: .*'test'. Did you mean 'text'"
  ):
    Read(tmp_path, name, 'test')
  whole = (tmp_path / name).read_bytes()
  Write(tmp_path, name, whole[: 20480 if name == 'a.tar' else len(whole) // 2])
  with pytest.raises(errors.DataError, match=f'{name}.*(cut short|not JSON)'):
    Read(tmp_path, name)


def test_lists_and_structs(tmp_path):
  turns = [
    {'role': 'user', 'content': 'a'},
    {'role': 'tool', 'content': 'b', 'name': 'f'},
  ]
  Write(tmp_path, 'a.parquet', [{'messages': turns, 'pair': {'en': 'x', 'de': None}}])
  found = Read(tmp_path, 'a.parquet', 'messages', 'pair.en', 'pair.de')
  assert found == [{'messages': turns, 'pair.en': 'x', 'pair.de': None}]


def test_a_users_format(tmp_path, monkeypatch):
  monkeypatch.setattr(formats, 'KNOWN', dict(formats.KNOWN))
  Write(tmp_path / 'plain', 'train.jsonl', _ROWS)
  text = ';'.join(row['text'] for row in _ROWS).encode()
  Write(tmp_path / 'own', 'train.semi.gz', gzip.compress(text))

  @data.RegisterFormat('semicolons', ['.semi'])
  def ReadSemicolons(file):
    for part in file.read().split(b';'):
      yield {'text': part.decode()}

  own, plain = (Input(toys.Lm, tmp_path / name) for name in ('own', 'plain'))
  assert Numbers(own) == Numbers(plain)
  assert own.params.file_datasource.readers == [ReadSemicolons]
  Write(tmp_path, 'bad.semi', b'a;b;\xff')
  with pytest.raises(errors.DataError, match=r'bad.semi:3: .*decode'):
    Read(tmp_path, 'bad.semi')
  with pytest.raises(errors.ConfigError, match="'csv' has that"):
    data.RegisterFormat('mine', ['.csv'])(ReadSemicolons)


@pytest.mark.parametrize(
  'train, dev',
  [
    ('train.jsonl.zst', 'valid.json'),
    ('data/train-0000{}-of-00002.parquet', 'data/validation-00000-of-00001.parquet'),
    ('data/train/part{}.tar', 'data/validation/part0.tar'),
    ('en/c4-train.0000{}.jsonl.xz', 'en/c4-validation.00000.jsonl.xz'),
    ('train/data-0000{}-of-00002.arrow', 'dev/data-00000-of-00001.arrow'),
    ('input.txt', 'dev.txt'),
    ('shard_0{}.txt.bz2', 'val.parquet'),
  ],
)
def test_a_recipe_gets_the_same_batches_from_any_folder(tmp_path, train, dev):
  rows = [{'text': row['text']} for row in _ROWS]
  for name, chosen in ('train.txt', rows[:30]), ('dev.txt', rows[30:]):
    Write(tmp_path / 'plain', name, chosen)
  for i, chosen in enumerate(
    [rows[:11], rows[11:30]] if '{}' in train else [rows[:30]]
  ):
    Write(tmp_path / 'other', train.format(i), chosen)
  Write(tmp_path / 'other', dev, rows[30:])
  Write(tmp_path / 'other', 'README.txt', b'About it.')
  Write(tmp_path / 'other', 'train/state.json', b'{}')
  for dataset in 'train', 'dev':
    plain, other = (
      Input(toys.Lm, tmp_path / x, (), dataset) for x in ('plain', 'other')
    )
    assert Numbers(plain) == Numbers(other)


@pytest.mark.parametrize(
  'names, train, dev',
  [
    ('train.txt train-1.txt train-2.txt dev_notes.txt', 'train.txt', ''),
    ('train.txt.gz train.txt', 'train.txt', ''),
    ('wiki.train.txt wiki.valid.txt wiki.test.txt', 'wiki.train.txt', 'wiki.valid.txt'),
    ('2013/0_1.txt 2014/0_1.txt 2014/0_2.txt', '*/*_*.txt', ''),
    ('train-1.txt train-2.txt train-old.txt', 'train-1.txt,train-2.txt', ''),
    ('train-1.txt train-2.txt.gz', 'train*', ''),
    (
      'train-a-100/1.txt train-b-50/2.txt dev-a/3.txt dev-b/4.txt',
      'train*/*.txt',
      'dev-a/3.txt',
    ),
    ('train/1.txt train_old/1.txt', 'train/1.txt', ''),
    ('train/A.txt train/a.txt train/state.txt', 'train/*.txt', ''),
    ('train/a/b/c/d/e.txt', 'train/a/b/c/d/e.txt', ''),
    ('deu.txt _about.txt', 'deu.txt', ''),
    ('a.txt b.txt', '', ''),
    ('en/train.txt de/train.txt', '', ''),
    ('run/run.json run/train/score.txt requirements.txt', '', ''),
  ],
)
def test_which_files_are_which(tmp_path, names, train, dev):
  for name in names.split():
    Write(tmp_path, name, b'a\n')
  layout = layouts.Layout(str(tmp_path), [[('.txt',)]], any_name=True)
  found = [''.join(map(layout.Pattern, layout.found[x][:1])) for x in ('train', 'dev')]
  assert found == [train, dev]


@pytest.mark.parametrize(
  'read, unread',
  [
    ('notes.txt', 'corpus-0.jsonl'),
    ('notes.txt', 'data/train-0.jsonl'),
    ('train/notes.txt', 'train/0.jsonl'),
    ('train.txt', 'train/0.txt'),
    ('train.txt', 'validation_matched-0.jsonl'),
  ],
)
def test_files_that_are_passed_over_are_told(tmp_path, caplog, read, unread):
  for name in read, unread:
    Write(tmp_path, name, b'')
  for split in 'train', 'dev':
    p = data.FindSplit(str(tmp_path), split, ['.txt'], any_name=True, others=['.jsonl'])
    assert p.file_pattern == read
  assert f'{unread} is not read' in caplog.text


def test_a_missing_shard_is_told(tmp_path, caplog):
  for i in 0, 2:
    Write(tmp_path, f'train-0000{i}-of-00003.jsonl', _ROWS)
  Input(toys.Lm, tmp_path)
  assert 'has 2 shards, but their names speak of 3' in caplog.text


@pytest.mark.parametrize(
  'name', ['train.parquet', 'pairs.txt', 'tabs.txt', 'data/train.json']
)
def test_pairs(tmp_path, name):
  family = families.FAMILIES['mt']
  (plain := tmp_path / 'plain').mkdir()
  family.write(plain)
  sides = [(plain / f'train.{x}').read_text().splitlines() for x in ('en', 'de')]
  rows = [{'en': en, 'de': de} for en, de in zip(*sides, strict=True)]
  if name == 'tabs.txt':  # Each line ends in one.
    rows = [x | {'': ''} for x in rows]
  Write(
    tmp_path / 'other',
    name,
    [{'translation': x} for x in rows] if 'parq' in name else rows,
  )
  a, b = (
    Input(family.model, tmp_path / x, family.Overrides('')) for x in ('plain', 'other')
  )
  assert Numbers(a) == Numbers(b)


@pytest.mark.parametrize('layout', ['parquet', 'tar', 'voice', 'libri', 'url'])
def test_speech(tmp_path, layout):
  import soundfile

  family, other = families.FAMILIES['asr'], tmp_path / 'other'
  (plain := tmp_path / 'plain').mkdir()
  family.write(plain)
  clips = {x.stem: x.read_bytes() for x in sorted(plain.glob('*.wav'))}
  for split in 'train', 'dev':
    if layout == 'parquet':
      rows = [
        {'path': '/gone', 'audio': {'bytes': x, 'path': None}, 'text': k}
        for k, x in clips.items()
      ]
      Write(other, f'data/{split}-00000-of-00001.parquet', rows)
    elif layout == 'tar':
      pairs = (
        (f'{k}.{e}', x)
        for k in clips
        for e, x in [('txt', k.encode()), ('wav', clips[k])]
      )
      Write(other, f'{split}-000.tar', Tar(dict(pairs)))
    elif layout == 'libri':
      for i, word in enumerate(clips):
        top = other / 'LibriSpeech' / f'{split}-clean-100' / '19' / str(i // 3)
        top.mkdir(parents=True, exist_ok=True)
        soundfile.write(
          top / f'19-{i}.flac', *soundfile.read(plain / f'{word}.wav', dtype='int16')
        )
        with (top / f'19-{i // 3}.trans.txt').open('a') as file:
          file.write(f'19-{i} {word}\n')
    else:
      rows = ''.join(f'x\t{k}.wav\t{k}\n' for k in clips)
      Write(other, f'cv/en/{split}.tsv', f'client_id\tpath\tsentence\n{rows}'.encode())
      Write(other, 'cv/en/validated.tsv', b'')
      for word, content in clips.items():
        Write(other, f'cv/en/clips/{word}.wav', content)
  other = f'file://{other}' if layout == 'url' else other
  a, b = (Input(family.model, x, family.Overrides('')) for x in (plain, other))
  assert Numbers(a) == Numbers(b)


def test_lj_speech(shared_data):
  source = Input('asr.audio.Conformer', shared_data / 'ljspeech')
  rows = source._Open(source.parts[0], False)
  texts = [rows.Get(i, 0)['transcript'].decode() for i in range(len(rows))]
  assert (
    len(texts) == 7 and 'in being comparatively modern.' in texts
  )  # One is held out.
  assert any('"forty-two line Bible" of about fourteen fifty-five' in x for x in texts)


@pytest.mark.parametrize(
  'row',
  [
    'a1 | 1 | "One" ',
    'a1|1|"One"|',
    '"a1"|"1"|"""One"""',
    'a1.wav|"One"',
    'a1|"One"|\n||',
  ],
)
def test_lj_speech_as_spreadsheets_save_it(tmp_path, row):
  Write(tmp_path, 'metadata.csv', row.encode())
  found = splits.Files(asr.FindSpeech(str(tmp_path), 'train'), str(tmp_path))
  assert [x.value for x in records.ReadRecords(found)] == [
    {'path': 'wavs/a1.wav', 'transcript': '"One"'}
  ]


@pytest.mark.slow
def test_what_hugging_face_datasets_writes(tmp_path):
  import datasets

  family = families.FAMILIES['image']
  family.write(tmp_path / 'plain')
  paths = sorted((tmp_path / 'plain').rglob('*.png'))
  names = sorted({path.parent.name for path in paths})
  images = datasets.Dataset.from_dict(
    {
      'img': [Image.open(x).copy() for x in paths],
      'label': [x.parent.name for x in paths],
    },
    datasets.Features(img=datasets.Image(), label=datasets.ClassLabel(names=names)),
  )
  images.to_parquet(tmp_path / 'hub' / 'data' / 'train-00000-of-00001.parquet')
  datasets.DatasetDict(train=images).save_to_disk(
    tmp_path / 'disk', num_shards={'train': 3}
  )
  members = (
    (f'{i:03}.{e}', x)
    for i, path in enumerate(paths)
    for e, x in [('cls', path.parent.name.encode()), ('png', path.read_bytes())]
  )
  Write(tmp_path / 'tar', 'shard-0.tar', Tar(dict(members)))
  settings = family.Overrides('')[:2]
  plain, *others = (
    Input(family.model, tmp_path / x, settings) for x in ('plain', 'hub', 'disk', 'tar')
  )
  for other in others:
    assert other.class_names == names and Numbers(other) == Numbers(plain)

  tags = datasets.List(datasets.ClassLabel(names=['O', 'B-C']))
  datasets.Dataset.from_list(
    [{'tokens': ['red', 'cat'], 'tags': [1, 0]}] * 9,
    datasets.Features(tokens=datasets.List(datasets.Value('string')), tags=tags),
  ).to_parquet(tmp_path / 'tags' / 'train.parquet')
  source = Input('tagging.text.Tiny', tmp_path / 'tags')
  batch = next(source.TrainBatches()).batch
  assert np.array(source.class_names)[
    batch.labels[0][batch.weights[0] > 0]
  ].tolist() == ['B-C', 'O']
