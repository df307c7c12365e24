import pytest
import tensorflow as tf


@pytest.fixture
def summaries(tmp_path):
  """Runs `metric.WriteSummaries('m', 7)`, and returns the tensors by tag."""

  def Write(metric):
    writer = tf.summary.create_file_writer(str(tmp_path))
    with writer.as_default():
      metric.WriteSummaries('m', 7)
    writer.close()
    return {
      value.tag: tf.make_ndarray(value.tensor)
      for path in tmp_path.iterdir()
      for event in tf.compat.v1.train.summary_iterator(str(path))
      for value in event.summary.value
      if event.step == 7
    }

  return Write
