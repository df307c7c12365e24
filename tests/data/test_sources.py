import re

import numpy as np
import pytest
import tensorflow as tf

from lingo import core, data, errors


def Make(cls, **fields):
  return cls.Params().Set(**fields)


def Simple(pattern, **fields):
  return Make(data.SimpleDataSource, file_pattern=pattern, **fields)


def Mix(*patterns):
  return Make(data.WithinBatchMixingDataSource, file_patterns=patterns, weights=[1, 2])


def Cross(*sub, **fields):
  return Make(data.CrossBatchMixingDataSource, sub=sub, **{'weights': [1, 1], **fields})


def Stages(*sub, boundaries=(5,)):
  return Make(data.CurriculumDataSource, datasource_params=sub, boundaries=boundaries)


def Prefixed(pattern, prefix, **fields):
  return Make(
    data.PrefixedDataSource, file_pattern=pattern, file_pattern_prefix=prefix, **fields
  )


class Echo(data.BaseInputGeneratorFromFiles):
  def _DataSourceFromFilePattern(self, file_pattern, input_source_weights=None):
    return core.NestedMap(data=tf.constant([file_pattern] * 3))


@pytest.mark.parametrize(
  'p, step, want, filters',
  [
    (Simple(['file1', 'file2'], file_type=None), 0, 'file1,file2', ['']),
    (
      Simple('pattern1,pattern2', file_type='tfrecord'),
      0,
      'tfrecord:pattern1,pattern2',
      [''],
    ),
    (
      Prefixed('a-*.tfrecord,other/*', '/dir/'),
      0,
      '/dir/a-*.tfrecord,/dir/other/*',
      [''],
    ),
    (Prefixed('a-*', 'dir', file_type='tfrecord'), 0, 'tfrecord:dir/a-*', ['']),
    (Prefixed('tfrecord:a,b', 'dir'), 0, 'tfrecord:dir/a,dir/b', ['']),
    (Make(data.ChainingDataSource, file_patterns=['f1', 'f2']), 0, 'f1,f2', ['', '']),
    (Stages(Simple('file1'), Simple('file2')), 4, 'file1', ['']),
    (Stages(Simple('file1'), Simple('file2')), 5, 'file2', ['']),
    (Stages(Mix('file1', 'file2'), Mix('file3', 'file4')), 5, 'file3,file4', ['']),
    (
      Make(
        data.PrefixedDataSourceWrapper,
        base_datasource=Mix('a', 'b'),
        file_pattern_prefix='d',
      ),
      0,
      'd/a,d/b',
      ['', ''],
    ),
  ],
)
def test_both_callback_forms(p, step, want, filters):
  meta = {'bprop_variable_filters': filters}
  source = p.Instantiate()
  source.SetInputGenerator(Echo.Params().Instantiate())
  with core.CallContext(step=step):
    built = source.BuildDataSource(lambda pattern, input_source_weights=None: pattern)
    assert built == {'data': want, **meta}
    assert source.GetNext().data[0] == want
    assert source.GetMeta() == meta


def test_weights_reach_the_callback():
  built = Mix('a', 'b').Instantiate().BuildDataSource(lambda _, **kwargs: kwargs)
  assert built.data == {'input_source_weights': [1, 2]}


def test_cross_batch_says_which_source_it_chose():
  source = Cross(Simple('f0'), Simple('f1')).Instantiate()
  chosen = []
  for step in range(4):
    with core.CallContext(step=step):
      built = source.BuildDataSource(lambda pattern: tf.constant([pattern] * 3))
    chosen.append(int(built.data[0].numpy()[1:]))
    assert built.bprop_variable_filters == ['', '']
    np.testing.assert_array_equal(built.selected_bprop, np.eye(2)[chosen[-1]])
    np.testing.assert_array_equal(built.source_selected, np.eye(2)[[chosen[-1]] * 3])
  assert sorted(chosen) == [0, 0, 1, 1]


def test_nested_mixes_multiply_shares_and_join_filters():
  inner = Cross(Simple('a'), Simple('b'), bprop_variable_filters=['/w/', ''])
  outer = Cross(inner, Simple('c'), bprop_variable_filters=['^enc', ''])
  feeds = outer.Instantiate().Feeds()
  assert [feed.turns(100) for feed in feeds] == [25, 25, 50]
  names = ['enc/w/var', 'enc/b/var', 'dec/w/var']
  assert [n for n in names if re.search(feeds[0].variable_filter, n)] == ['enc/w/var']


@pytest.mark.parametrize(
  'p, message',
  [
    (Simple(''), '`file_pattern` must name'),
    (Simple('a,b', weights=[1]), '`weights` must be 2 numbers'),
    (Simple('a,b', weights=[1, -1]), 'none negative'),
    (Simple('a,b', weights=[1, float('nan')]), '`weights`'),
    (Simple('text:a', file_type='csv'), 'types csv and text'),
    (Simple('a', span=(0.5, 0.2)), '`span`'),
    (Simple('a', read_holdout=True), '`holdout`'),
    (Cross(Simple('a'), Simple('b'), weights=[0, 0]), 'not all zero'),
    (Cross(Simple('a'), 'b'), '`sub` needs the Params'),
    (Cross(Simple('a'), Simple('b'), bprop_variable_filters=['(', '']), 'not a regex'),
    (Stages(Simple('a'), Simple('b'), boundaries=[1, 2]), 'one fewer'),
    (Stages(Simple('a'), Simple('b'), Simple('c'), boundaries=[2, 1]), 'increasing'),
  ],
)
def test_bad_configs(p, message):
  with pytest.raises(errors.ConfigError, match=message):
    Echo.Params().Set(file_datasource=p).Instantiate()
