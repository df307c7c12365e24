"""Speech recognition."""

from lingo.tasks.asr.frontend import Transcriber
from lingo.tasks.asr.input import SpeechInput
from lingo.tasks.asr.log_mel import MelAsrFrontend
from lingo.tasks.asr.model import CtcModel
from lingo.tasks.asr.spec_augment import SpecAugment

__all__ = [
  'CtcModel',
  'MelAsrFrontend',
  'SpecAugment',
  'SpeechInput',
  'Transcriber',
]
