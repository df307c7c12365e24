"""Schedules, optimizers, and the learner that puts them together."""

from lingo.optim.adafactor import Adafactor
from lingo.optim.base import Optimizer, VarGrad, Workers
from lingo.optim.composite import CompositeOptimizer
from lingo.optim.elementwise import SGD, Adagrad, Adam, AdamW, Momentum, RMSProp
from lingo.optim.learner import Learner, UpdateResult
from lingo.optim.muon import Muon
from lingo.optim.partition import PartitionConfig, TensorPartitioner
from lingo.optim.schedules import (
  BaseSchedule,
  Constant,
  ContinuousSchedule,
  CosineSchedule,
  ExponentialSchedule,
  LinearRampupCosineSchedule,
  LinearRampupExponentialDecay,
  LinearSchedule,
  PiecewiseConstantSchedule,
  TransformerSchedule,
  WarmupCosineSchedule,
  WarmupHoldDecaySchedule,
)
from lingo.optim.shampoo import DistributedShampoo

__all__ = [
  'SGD',
  'Adafactor',
  'Adagrad',
  'Adam',
  'AdamW',
  'BaseSchedule',
  'CompositeOptimizer',
  'Constant',
  'ContinuousSchedule',
  'CosineSchedule',
  'DistributedShampoo',
  'ExponentialSchedule',
  'Learner',
  'LinearRampupCosineSchedule',
  'LinearRampupExponentialDecay',
  'LinearSchedule',
  'Momentum',
  'Muon',
  'Optimizer',
  'PartitionConfig',
  'PiecewiseConstantSchedule',
  'RMSProp',
  'TensorPartitioner',
  'TransformerSchedule',
  'UpdateResult',
  'VarGrad',
  'WarmupCosineSchedule',
  'WarmupHoldDecaySchedule',
  'Workers',
]
