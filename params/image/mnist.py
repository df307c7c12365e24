"""Classifiers for MNIST, or for any folder of small images."""

from lingo import config, layers, model, optim
from lingo.tasks import image


@config.RegisterSingleTaskModel
class LeNet5(model.SingleTaskModelParams):
  """Two convolutions and a dense layer, on IDX files, arrays or a folder per class."""

  IMAGE_SHAPE = (28, 28, 1)
  CLASS_NAMES: tuple[str, ...] = tuple('0123456789')  # Folders bring their own.
  WHITE_LEVEL = 0.0  # The value of white, such as 4095. 0 goes by the files' format.
  BATCH_SIZE = 128
  DROPOUT = 0.2
  LEARNING_RATE = 2e-3
  SCHEDULE_STEPS = 2000

  def _Split(self, split: str) -> config.InstantiableParams | None:
    p = image.FindImages(self.datadir, split, self.CLASS_NAMES)
    if p and self.WHITE_LEVEL:
      p.white_level = self.WHITE_LEVEL
    return p and p.Set(image_shape=self.IMAGE_SHAPE, batch_size=self.BATCH_SIZE)

  def Train(self) -> config.InstantiableParams | None:
    return self._Split('train')

  def Dev(self) -> config.InstantiableParams | None:
    return self._Split('dev')

  def Test(self) -> config.InstantiableParams | None:
    return self._Split('test')

  def _Stack(self) -> list[config.InstantiableParams]:
    conv = layers.Conv2DLayer.Params().Set(batch_norm=False, bias=True)
    pool = layers.PoolingLayer.Params().Set(window_shape=(2, 2), window_stride=(2, 2))
    return [
      conv.Copy().Set(filter_shape=(5, 5, 0, 20)),
      pool.Copy(),
      conv.Copy().Set(filter_shape=(5, 5, 0, 50)),
      pool.Copy(),
    ]

  def Task(self) -> config.InstantiableParams:
    p = image.Classifier.Params().Set(stack=self._Stack(), dropout_prob=self.DROPOUT)
    p.hidden.hidden_layer_dims = [300]
    p.train.Set(
      max_steps=self.SCHEDULE_STEPS,
      optimizer=optim.Adam.Params(),
      learning_rate=self.LEARNING_RATE,
      lr_schedule=optim.WarmupHoldDecaySchedule.Params().Set(
        warmup_steps=self.SCHEDULE_STEPS // 40,
        total_steps=self.SCHEDULE_STEPS,
        final_value=0.01,
      ),
    )
    p.train.plan.xla = 'gpu'  # On a CPU, TensorFlow's own convolutions are faster.
    p.eval.Set(interval_steps=500, best_metric='accuracy', best_is_highest=True)
    return p
