"""Written for Lingvo: its reader, packing ops, sources and tokenizers, in graphs."""

import pathlib
import tempfile

import lingvo.compat as tf
import numpy as np
from lingvo.core import (
  base_input_generator,
  datasource,
  generic_input,
  ops,
  py_utils,
  tokenizers,
  wpm_encoder,
)


def _Lists(x):
  def Plain(leaf):
    leaf = np.asarray(leaf)
    return (
      leaf.astype(bytes).astype(str) if leaf.dtype.kind in 'OS' else leaf
    ).tolist()

  return [Plain(leaf) for leaf in tf.nest.flatten(x)]


def _Run(build, times=1):
  with tf.Graph().as_default(), tf.Session() as sess:
    fetches, found = build(), []
    for _ in range(times):
      try:
        found.append(_Lists(sess.run(fetches)))
      except tf.errors.OutOfRangeError:
        return [*found, 'the end']
    return found


def _Reader(folder):
  path = folder / 'numbers.txt'
  path.write_text(''.join(f'{n}\n' for n in (1, 5, 2, -1, 9, 3, 6, 2, 4)))

  def Process(source_id, record):
    n = tf.strings.to_number(record, tf.int32)
    return py_utils.NestedMap(ids=tf.range(tf.abs(n)), source=source_id, text=record), n

  def Read():
    return generic_input.GenericInput(
      Process,
      file_pattern=f'text:{path}',
      bucket_upper_bound=[3, 6],
      bucket_batch_limit=[3, 2],
      dynamic_padding_dimensions=[0, -1, -1],
      dynamic_padding_constants=[7, 0, 0],
      require_sequential_order=True,
      repeat_count=1,
    )

  return _Run(Read, 6)


def _Packing():
  src, tgt = [3, 2, 1, 0, 9, 2, 1, 4], [4, 1, 5, 2, 1, 1, 1, 2]
  lengths = [2, 5, 1, 4, 3, 3, 2]
  found = {'pairs': _Run(lambda: ops.pack_sequences(src, tgt, 0, 4, 6))}
  for in_order in (False, True):
    found[f'single {in_order}'] = _Run(
      lambda x=in_order: ops.pack_single_sequence(lengths, 6, x)
    )

  def Apply():
    ids, _, rows = ops.pack_sequences(src, tgt, 0, 4, 6)[:3]
    cube = tf.reshape(tf.range(8 * 9 * 2), [8, 9, 2])
    given = [
      (cube, -1),
      (cube[:, :, 0], 0),
      (tf.range(8.0), 0.0),
      (list('abcdefgh'), '|'),
    ]
    return [ops.apply_packing(x, padding, ids, rows) for x, padding in given]

  return {**found, 'applied': _Run(Apply)}


class Named(base_input_generator.BaseInputGeneratorFromFiles):
  def _DataSourceFromFilePattern(self, file_pattern, input_source_weights=None, **_):
    return py_utils.NestedMap(data=tf.constant([file_pattern[-1]]))


class Counting(datasource.TFDatasetSource):
  def GetDataset(self):
    return tf.data.Dataset.range(3).map(lambda n: py_utils.NestedMap(n=n))


def _Source(p):
  return Named.Params().Set(file_datasource=p).Instantiate().datasource


def _Sources():
  a, b = (datasource.SimpleDataSource.Params().Set(file_pattern=x) for x in 'ab')
  curriculum = datasource.CurriculumDataSource.Params().Set(sub=[a, b], boundaries=[5])
  mix = datasource.CrossBatchMixingDataSource.Params().Set(sub=[a, b], weights=[1, 1])
  found = {'curriculum': [], 'counted': []}
  with tf.Graph().as_default(), tf.Session() as sess:
    step = py_utils.GetOrCreateGlobalStepVar()
    batch = _Source(curriculum).GetNext()
    for now in (0, 4, 5, 9, 1):
      step.load(now, sess)
      found['curriculum'] += _Lists(sess.run(batch.data))
    source = _Source(mix)
    fetches = source.GetNext().data, source.GetMeta().selected_bprop
    found['mixed'] = sorted({repr(_Lists(sess.run(fetches))) for _ in range(50)})
    for p in (a, mix, curriculum):
      source = _Source(p)
      source.GetNext()
      found[f'meta of {p.cls.__name__}'] = sorted(source.GetMeta())
    source = _Source(Counting.Params())
    n = source.GetNext().n
    source.Initialize(sess)
    for _ in range(2):
      found['counted'] += [int(sess.run(n)), int(sess.run(n))]
      source.Reset(sess)
  return found


class Lengths(tokenizers.BaseTokenizer):
  def _StringsToIdsImpl(self, strs, max_length, append_eos, languages):
    ids = tf.strings.length(strs)[:, None] + tf.range(max_length) * int(append_eos)
    return ids, ids, tf.zeros_like(ids, tf.float32)


def _Tokens(folder):
  path = folder / 'pieces.txt'
  pieces = ['<unk>', '<s>', '</s>', '▁', 'a', 'b', 'ab', '▁ab', '▁a']
  path.write_text(''.join(f'{piece}\n' for piece in pieces), encoding='utf-8')

  def Mapped():
    encoder = wpm_encoder.WpmEncoder(str(path))
    texts = tf.data.Dataset.from_tensor_slices(['ab a', 'bab'])
    ids = tf.data.make_one_shot_iterator(
      texts.map(lambda x: encoder.Encode(x)[0])
    ).get_next()
    return ids, encoder.Decode(ids), encoder.Encode('a b')[0]

  letters = tokenizers.AsciiTokenizer.Params().Set(pad_to_max_length=False)
  return {
    'encoder': _Run(Mapped, 2),
    'no length': _Run(
      lambda: letters.Instantiate().StringsToIds(tf.constant(['ab a', 'b b']), None)
    ),
    'own': _Run(lambda: Lengths.Params().Instantiate().StringsToIds(['ab', 'c'], 2)),
  }


def Results():
  with tempfile.TemporaryDirectory() as name:
    folder = pathlib.Path(name)
    return {'reader': _Reader(folder), **_Packing(), **_Sources(), **_Tokens(folder)}
