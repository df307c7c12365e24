"""Classifiers for Fashion-MNIST."""

from lingo import config, layers, optim
from lingo.params.image import mnist


@config.RegisterSingleTaskModel
class ConvNet(mnist.LeNet5):
  """Three convolutions with batch norm, for Fashion-MNIST's IDX files."""

  CLASS_NAMES = (
    'T-shirt/top',
    'Trouser',
    'Pullover',
    'Dress',
    'Coat',
    'Sandal',
    'Shirt',
    'Sneaker',
    'Bag',
    'Ankle boot',
  )
  CHANNELS = (32, 64, 64)
  DROPOUT = 0.3
  LEARNING_RATE = 4e-3
  SCHEDULE_STEPS = 4000

  def Train(self) -> config.InstantiableParams | None:
    p = super().Train()
    return p and p.Set(random_flip=True)

  def _Stack(self) -> list[config.InstantiableParams]:
    first, second, third = (
      layers.Conv2DLayer.Params().Set(filter_shape=(3, 3, 0, n), bn_decay=0.95)
      for n in self.CHANNELS
    )
    pool = layers.PoolingLayer.Params().Set(window_shape=(2, 2), window_stride=(2, 2))
    return [first, pool.Copy(), second, pool.Copy(), third]

  def Task(self) -> config.InstantiableParams:
    p = super().Task()
    p.hidden.hidden_layer_dims = [128]
    p.softmax.label_smoothing = 0.05
    p.train.optimizer = optim.Muon.Params()
    return p
