"""Text comes back as it went in, whatever the vocabulary has or lacks."""

import io
import pathlib
import unicodedata

import pytest
import sentencepiece

from lingo import config, errors, text
from lingo.config import stored

_LINES = ['His friends sit in the café', 'Über den Fluss 한국'] * 5
_LEARNERS = [text.WpmTokenizer, text.SentencePieceTokenizer, text.CharTokenizer]


def _Nfd(line):
  return unicodedata.normalize('NFD', line)


def Released(p):
  fields = stored.ToJson(p)
  for name in 'normalize', 'add_missing_ids':
    fields['params'].pop(name, None)
  return stored.FromJson(fields)


@pytest.mark.parametrize('cls', _LEARNERS)
def test_a_new_vocabulary_is_nfc_and_reads_either_form(cls):
  tokenizer = cls.Params().Instantiate()
  tokenizer.Fit(lambda: map(_Nfd, _LINES))
  for line in _LINES[:2]:
    assert tokenizer.Decode(tokenizer.Encode(_Nfd(line))) == line
    assert tokenizer.EncodeDocument(_Nfd(line)) == tokenizer.EncodeDocument(line)


@pytest.mark.parametrize('cls', _LEARNERS)
def test_a_decomposed_vocabulary_is_followed_except_in_a_stored_run(cls, tmp_path):
  with config.UseAssets(tmp_path):
    old, new = Released(cls.Params()).Instantiate(), cls.Params().Instantiate()
  old.Fit(lambda: map(_Nfd, _LINES))
  assert old.unk_id in old.Encode(_LINES[1])
  assert new.Encode(_LINES[1]) == old.Encode(_Nfd(_LINES[1]))


def test_a_sentencepiece_model_with_no_ends_gets_new_ids(tmp_path):
  model = io.BytesIO()
  sentencepiece.SentencePieceTrainer.train(
    sentence_iterator=iter(_LINES),
    model_writer=model,
    vocab_size=40,
    hard_vocab_limit=False,
    bos_id=-1,
    eos_id=-1,
    minloglevel=2,
  )
  (tmp_path / 'm.model').write_bytes(model.getvalue())
  size = len(sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()))
  p = text.SentencePieceTokenizer.Params().Set(spm_model=str(tmp_path / 'm.model'))
  t, document = p.Instantiate(), '\n'.join(_LINES[:2])
  assert (t.sos_id, t.eos_id, t.vocab_size) == (size, size + 1, size + 2)
  assert t.DecodeDocument(t.EncodeDocument(document)) == document
  assert t.Decode([t.sos_id, *t.Encode('His'), t.eos_id]) == 'His'
  old = Released(p).Instantiate()
  assert (old.sos_id, old.eos_id, old.vocab_size) == (1, 2, size)


@pytest.mark.parametrize('name', ['../../x', '/tmp/x', 'a/../../x', '..\\x', 'a\0'])
def test_a_name_stays_among_the_assets(name):
  with pytest.raises(errors.ConfigError, match="among the run's assets"):
    text.WpmTokenizer.Params().Set(name=name).Instantiate()


@pytest.mark.parametrize(
  'content',
  ['[]', '7', '{"characters": [1]}', '{"characters": {}}', '{"characters": null}'],
)
def test_json_of_the_wrong_type_is_no_vocabulary(tmp_path, content):
  (tmp_path / 'v.json').write_text(content)
  p = text.CharTokenizer.Params().Set(vocab_filepath=str(tmp_path / 'v.json'))
  with pytest.raises(errors.DataError, match='not a character vocabulary'):
    p.Instantiate().Encode('a')


@pytest.mark.parametrize('call', ['stat', 'read_bytes'])
def test_a_vocabulary_that_may_not_be_read(tmp_path, monkeypatch, call):
  def Refuse(*_, **__):
    raise PermissionError(13, 'Permission denied')

  (tmp_path / 'v').write_text('<unk>\n<s>\n</s>\n')
  tokenizer = text.WpmTokenizer.Params().Set(vocab_filepath=str(tmp_path / 'v'))
  with monkeypatch.context() as patch:
    patch.setattr(pathlib.Path, call, Refuse)
    with pytest.raises(
      errors.DataError, match=r'v: cannot be read \(Permission denied'
    ):
      tokenizer.Instantiate().Encode('a')


def test_strings_to_ids_counts_its_cuts(caplog):
  text.AsciiTokenizer.Params().Instantiate().StringsToIds(['ab', 'abcdefgh'], 4)
  assert caplog.messages == ['Cut 1 texts to 4 tokens so far.']
