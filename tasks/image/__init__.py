"""Image classification."""

from lingo.tasks.image.frontend import Labeller
from lingo.tasks.image.input import ImageInput
from lingo.tasks.image.layout import FindImages
from lingo.tasks.image.model import Classifier

__all__ = [
  'Classifier',
  'FindImages',
  'ImageInput',
  'Labeller',
]
