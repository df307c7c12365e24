"""Lingvo's hooks and idioms in a run. The loss is -x * w and the rate 1, so w sums x."""

import itertools
import sys

import numpy as np
import pytest
from tensorboard.backend.event_processing import plugin_event_accumulator

import lingo
import toys
from lingo import core, errors
from lingo.compat import (
  base_input_generator,
  base_layer,
  base_model,
  base_model_params,
  datasource,
  generic_input,
  metrics,
  optimizer,
  plot,
  py_utils,
  schedule,
  summary_utils,
  tf,
  tokenizers,
)

Input = base_input_generator.BaseInputGenerator


def _Counting():
  rows = tf.data.Dataset.range(1, 100).batch(1)
  return rows.map(lambda n: py_utils.NestedMap(x=tf.cast(n, tf.float32)))


class Counter(datasource.TFDatasetSource):
  def GetDataset(self):
    return _Counting()


class Sourced(Input):
  @classmethod
  def Params(cls):
    return super().Params().Set(file_datasource=Counter.Params())


class Wrapped(Sourced):
  def CreateDatasource(self):
    p, wrapper = self.params, datasource.CustomTFDatasetTransform.Params()
    p.file_datasource = wrapper.Set(sub=p.file_datasource, fn='Double')
    super().CreateDatasource()

  def Double(self, dataset):
    return dataset.map(lambda batch: batch.Transform(lambda x: 2 * x))


class Iterates(Input):
  def _InputBatch(self):
    return tf.data.make_one_shot_iterator(_Counting()).get_next()


class IteratesInInit(Input):
  def __init__(self, params):
    super().__init__(params)
    self._batch = tf.data.make_one_shot_iterator(_Counting()).get_next()

  def _InputBatch(self):
    return self._batch


class Initialized(Input):
  def __init__(self, params):
    super().__init__(params)
    self._iterator = tf.data.make_initializable_iterator(_Counting())

  def Initialize(self, sess=None):
    sess.run(self._iterator.initializer)

  def _InputBatch(self):
    return self._iterator.get_next()


class InPython(Input):
  def _InputBatch(self):
    return py_utils.NestedMap(x=np.float32([int(core.GetGlobalStep()) + 1]))


class Preprocessed(InPython):
  def _PreprocessInputBatch(self, batch):
    return py_utils.NestedMap(x=batch.x + tf.cast(core.GetGlobalStep(), tf.float32))


class Sum(base_model.BaseTask):
  def _CreateLayerVariables(self):
    self.CreateVariable(
      'w', py_utils.WeightParams([1], py_utils.WeightInit.Constant(0.0))
    )

  def ComputePredictions(self, theta, batch):
    return -tf.reduce_sum(theta.w * batch.x)

  def ComputeLoss(self, theta, loss, batch):
    return {'loss': (loss, 1.0)}, {'x': batch.x}


class Clipped(Sum):
  def AdjustGradients(self, pairs):
    return pairs.Transform(lambda x: py_utils.VarGrad(x.var, tf.maximum(x.grad, -2.0)))


class Annealed(Sum):
  def __init__(self, params):
    super().__init__(params)
    self.CreateChild('anneal', Twice.Params())

  def ComputePredictions(self, theta, batch):
    return super().ComputePredictions(theta, batch) * self.anneal.Value()


class Twice(schedule.BaseSchedule):
  def __init__(self, params):
    super().__init__(params)
    self.CreateChild('inner', schedule.Constant.Params())

  def Value(self):
    return 2 * self.inner.Value()


class FromStep2(schedule.BaseSchedule):
  def Value(self, step=None):
    return tf.cast(self.GetStep(step) >= 2, tf.float32)


class Summing(base_model_params.SingleTaskModelParams):
  INPUT, TASK, SCHEDULE = Sourced, Sum, schedule.Constant

  def Train(self):
    return self.INPUT.Params()

  def Task(self):
    p = self.TASK.Params().Set(name='sum')
    p.train.Set(optimizer=optimizer.SGD.Params(), learning_rate=1.0, max_steps=4)
    p.train.Set(lr_schedule=self.SCHEDULE.Params(), summary_interval_steps=2)
    return p


def _Session(logdir, overrides=None, **attributes):
  return lingo.Session(
    type('Summing', (Summing,), attributes), logdir, overrides=overrides or {}
  )


@pytest.mark.slow
@pytest.mark.parametrize(
  ('attributes', 'total'),
  [
    ({}, 10),
    ({'INPUT': Wrapped}, 20),
    ({'INPUT': Iterates}, 10),
    ({'INPUT': IteratesInInit}, 10),
    ({'INPUT': Initialized}, 10),
    ({'INPUT': InPython}, 10),
    ({'INPUT': Preprocessed}, 16),
    ({'TASK': Clipped}, 7),
    ({'TASK': Annealed}, 20),
    ({'SCHEDULE': Twice}, 20),
    ({'SCHEDULE': FromStep2}, 7),
  ],
  ids=lambda x: (
    ' '.join(cls.__name__ for cls in x.values()) if isinstance(x, dict) else None
  ),
)
def test_a_resumed_run_sums_what_lingvo_would(tmp_path, attributes, total):
  _Session(tmp_path, **attributes).Train(1)
  _Session(tmp_path, **attributes).Train()
  assert toys.Weights(tmp_path)['w'] == [total]


class Lines(base_input_generator.BaseSequenceInputGenerator):
  def __init__(self, params):
    super().__init__(params)
    self._batch = self._BuildDataSource()

  def _DataSourceFromFilePattern(self, file_pattern, input_source_weights=None):
    def Process(record):
      return py_utils.NestedMap(x=tf.strings.to_number(record)), 1

    return generic_input.GenericInput(
      Process,
      file_pattern=file_pattern,
      input_source_weights=input_source_weights,
      **self.CommonInputOpArgs(),
    )[0]

  def _InputBatch(self):
    return self._batch


def _Take(source, count, step=0):
  return [
    d.batch.x.tolist() for d in itertools.islice(source.TrainBatches(step), count)
  ]


@pytest.fixture
def numbers(tmp_path):
  (tmp_path / 'a.txt').write_text('\ufeff' + '\r\n'.join(map(str, range(1200))))
  (tmp_path / 'b.txt').write_text('-1\n')
  return Lines.Params().Set(
    file_pattern=f'text:{tmp_path}/a.txt', bucket_batch_limit=[7]
  )


def test_generic_input_shuffles_resumes_and_evaluates_each_record_once(numbers):
  batches = _Take(numbers.Instantiate(), 5)
  assert _Take(numbers.Instantiate(), 2, step=3) == batches[3:]
  assert batches[0] != sorted(batches[0])
  with core.SetEval(True):
    source = numbers.Instantiate()
  for _ in range(2):
    assert [x for batch in source.EvalBatches() for x in batch.x] == list(range(1200))


@pytest.mark.parametrize(
  ('within', 'kinds'), [(False, {(True,), (False,)}), (True, {(False, True)})]
)
def test_weighted_patterns_mix_across_batches_or_within(numbers, within, kinds):
  a = numbers.file_pattern
  numbers.Set(
    file_pattern=[(a, 1), (a.replace('a.txt', 'b.txt'), 1)], bucket_batch_limit=[40]
  )
  batches = _Take(numbers.Set(use_within_batch_mixing=within).Instantiate(), 4)
  assert {tuple(sorted({x < 0 for x in batch})) for batch in batches} == kinds


def test_a_fault_in_a_graphs_data_is_named(numbers, tmp_path):
  (tmp_path / 'a.txt').write_text('')
  with pytest.raises(errors.DataError, match=r'^Lines: .*a\.txt holds no records\.$'):
    _Take(numbers.Instantiate(), 1)
  with pytest.raises(errors.ConfigError, match='must start with a type'):
    numbers.Set(file_pattern=str(tmp_path / 'b.txt')).Instantiate()


def test_preprocessing_is_traced_unless_that_would_change_it():
  calls = []

  class Counted(InPython):
    def _PreprocessInputBatch(self, batch):
      calls.append(tf.executing_eagerly())
      return batch

  class Noisy(InPython):
    def _PreprocessInputBatch(self, batch):
      return py_utils.NestedMap(x=batch.x * 0 + rng.random())

  assert _Take(Counted.Params().Instantiate(), 9) == [[n] for n in range(1, 10)]
  assert sum(calls) == 2
  rng = np.random.default_rng(0)
  assert len(np.unique(_Take(Noisy.Params().Instantiate(), 9))) == 9


def test_a_tokenizer_is_initialized_with_the_inputs_session():
  class Table(tokenizers.BaseTokenizer):
    def __init__(self, params):
      super().__init__(params)
      self._id = tf.Variable(0)

    def Initialize(self, sess):
      self._id.load(5, sess)

    def _StringsToIdsImpl(self, strs, max_length, append_eos, languages):
      return (self._id + tf.strings.length(strs),) * 3

  class Words(base_input_generator.BaseSequenceInputGenerator):
    def _InputBatch(self):
      texts = tf.data.Dataset.from_tensor_slices([['a'], ['abc']])
      ids = self.StringsToIds(tf.data.make_one_shot_iterator(texts).get_next())[0]
      return py_utils.NestedMap(x=ids)

  assert _Take(Words.Params().Set(tokenizer=Table.Params()).Instantiate(), 2) == [
    [6],
    [8],
  ]
  with pytest.raises(errors.ConfigError, match='Table must define beside'):
    lingo.data.RecordInput.Params().Set(tokenizer=Table.Params()).Instantiate()


_seen = []


class Worded(metrics.AverageMetric):
  def Summary(self, name):
    return tf.Summary(
      value=[tf.Summary.Value(tag=f'{name}_twice', simple_value=2 * self.value)]
    )


class Reporting(Sum):
  def FilterPerExampleTensors(self, per_example):
    return per_example

  def ProcessFPropResults(self, sess, global_step, metrics, per_example):
    _seen.append((global_step, float(metrics['loss'][0]), per_example['x'].tolist()))

  def ComputePredictions(self, theta, batch):
    summary_utils.scalar('x', batch.x[0])
    summary_utils.histogram('weights', theta.w)
    summary_utils.image('picture', tf.ones([1, 2, 2, 1]) * batch.x)
    summary_utils.text('words', tf.as_string(batch.x))
    with plot.MatplotlibFigureSummary('figure', figsize=(1, 1)) as figure:
      figure.AddSubplot([tf.eye(2)[None]])
    return super().ComputePredictions(theta, batch)

  def Decode(self, batch):
    return {'x': batch.x}

  def CreateDecoderMetrics(self):
    return {'x': Worded()}

  def PostProcessDecodeOut(self, decoded, found):
    found['x'].Update(decoded['x'][0])
    return [('key', str(decoded['x'][0]))]

  def DecodeFinalize(self, args):
    _seen.append(args.decode_out)


def _Events(folder):
  events = plugin_event_accumulator.EventAccumulator(
    str(folder), size_guidance={'tensors': 0}
  ).Reload()
  return {
    tag: (events.SummaryMetadata(tag).plugin_data.plugin_name, events.Tensors(tag))
    for tag in events.Tags()['tensors']
  }


def test_results_and_summaries_come_out_of_a_compiled_step(tmp_path):
  _seen.clear()
  session = _Session(
    tmp_path, TASK=Reporting, Dev=lambda _: Sourced.Params().Set(num_samples=2)
  )
  session.Train()
  session.Decode('dev')
  assert _seen[:4] == [(1, 0, [1]), (2, -2, [2]), (3, -9, [3]), (4, -24, [4])]
  assert _seen[-1] == [('key', '1.0'), ('key', '2.0')]
  events = _Events(tmp_path / 'train')
  kinds = {
    'x': 'scalars',
    'weights': 'histograms',
    'picture': 'images',
    'words': 'text',
    'figure': 'images',
  }
  assert {tag: events[tag][0] for tag in kinds} == kinds
  assert [(x.step, tf.make_ndarray(x.tensor_proto)) for x in events['x'][1]] == [
    (2, 2),
    (4, 4),
  ]
  twice = _Events(tmp_path / 'decoder_dev')['x_twice'][1][-1]
  assert tf.make_ndarray(twice.tensor_proto) == 3


class Drawing(Sum):
  def ComputePredictions(self, theta, batch):
    kept = tf.nn.dropout(tf.random.uniform([64]), rate=0.5)
    return (
      super().ComputePredictions(theta, batch) * tf.reduce_mean(kept)
      + theta.w[0] ** 2 / 9
    )


@pytest.mark.slow
def test_noise_and_random_ops_resume_exactly(tmp_path):
  noisy = {'task.vn.global_vn': True, 'task.vn.scale': 0.5}
  _Session(tmp_path / 'broken', noisy, TASK=Drawing).Train(2)
  found = {}
  for name, overrides in {'broken': noisy, 'whole': noisy, 'quiet': {}}.items():
    _Session(tmp_path / name, overrides, TASK=Drawing).Train()
    found[name] = toys.Weights(tmp_path / name)['w'][0]
  assert found['broken'] == found['whole'] != found['quiet']


def test_settings_for_tpus_give_a_notice(caplog, tmp_path):
  _Session(tmp_path, ProgramSchedule=lambda _: None)
  assert 'ignored: ProgramSchedule' in caplog.text
  Sourced.Params().Set(use_per_host_infeed=True).Instantiate()
  p = Sum.Params().Set(name='sum')
  p.train.tpu_steps_per_loop = 7
  p.Instantiate()
  assert 'ignored: use_per_host_infeed' in caplog.text
  assert 'ignored: train.tpu_steps_per_loop' in caplog.text


class ReadsSourceInInit(Sourced):
  def __init__(self, params):
    super().__init__(params)
    self._batch = self.datasource.GetNext()

  def _InputBatch(self):
    return self._batch


class ReadsStepInInit(Input):
  def __init__(self, params):
    super().__init__(params)
    self._x = tf.cast(py_utils.GetGlobalStep(), tf.float32) + 1

  def _InputBatch(self):
    return py_utils.NestedMap(x=self._x[None])


class CountsInAVariable(Input):
  def _InputBatch(self):
    return py_utils.NestedMap(x=tf.Variable([0.0]).assign_add([1.0]) + 0)


@pytest.mark.parametrize('cls', [ReadsSourceInInit, ReadsStepInInit, CountsInAVariable])
def test_what_changes_with_each_run_of_a_graph_changes_with_each_step(cls):
  assert _Take(cls.Params().Instantiate(), 3) == [[1], [2], [3]]


def _Draw(_=None):
  return tf.random.uniform([])


def _InALoop(draw):
  def Body(i, x):
    return i + 1, tf.concat([x[1:], [draw()]], 0)

  return tf.while_loop(lambda i, _: i < 3, Body, [0, tf.zeros([3])], name='decode')[1]


def _InAFunction():
  draw = tf.function(_Draw)
  return tf.stack([draw(), draw(), draw()])


class Calling(base_layer.BaseLayer):
  def FProp(self, theta, fn):
    return fn()


def _Compiled(fn):
  layer = Calling.Params().Set(name='calling').Instantiate()

  @tf.function(autograph=False)
  def Run(step):
    with core.CallContext(step=step):
      return layer.FProp(layer.theta, lambda: fn(layer, step))

  return lambda: Run(tf.constant(1, tf.int64)).numpy().tolist()


@pytest.mark.parametrize(
  'fn',
  [
    lambda *_: _InALoop(_Draw),
    lambda layer, _: _InALoop(lambda: layer.FProp(layer.theta, _Draw)),
    lambda *_: _InAFunction(),
    lambda *_: tf.data.Dataset.range(3).map(_Draw).batch(3).get_single_element(),
  ],
  ids=['loop', 'layer in a loop', 'function', 'dataset'],
)
def test_an_op_that_runs_several_times_in_a_step_draws_anew(fn):
  assert len(set(_Compiled(fn)())) == 3


def test_a_draw_in_a_branch_follows_from_the_step():
  run = _Compiled(lambda _, step: tf.cond(step > 0, _Draw, lambda: 0.0))
  assert run() == run() != 0


def test_a_figure_without_matplotlib_does_not_end_the_run(
  tmp_path, monkeypatch, caplog
):
  monkeypatch.setitem(sys.modules, 'matplotlib.figure', None)
  _Session(tmp_path, TASK=Reporting).Train(2)
  assert "'figure' is left out. This needs the package" in caplog.text
