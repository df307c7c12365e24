"""Schedules, optimizers, and the learner that puts them together."""

from lingo.optim.adafactor import Adafactor
from lingo.optim.base import Optimizer, VarGrad, Workers
from lingo.optim.combined_schedules import (
  CombinedMinimumSchedule,
  CycleSchedule,
  PiecewiseSchedule,
)
from lingo.optim.composite import CompositeOptimizer
from lingo.optim.elementwise import SGD, Adagrad, Adam, AdamW, Momentum, RMSProp
from lingo.optim.learner import Learner, UpdateResult
from lingo.optim.muon import Muon
from lingo.optim.norm_tracker import GradNormTracker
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
  PolynomialSchedule,
  SqrtDecay,
  StepwiseExponentialSchedule,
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
  'CombinedMinimumSchedule',
  'CompositeOptimizer',
  'Constant',
  'ContinuousSchedule',
  'CosineSchedule',
  'CycleSchedule',
  'DistributedShampoo',
  'ExponentialSchedule',
  'GradNormTracker',
  'Learner',
  'LinearRampupCosineSchedule',
  'LinearRampupExponentialDecay',
  'LinearSchedule',
  'Momentum',
  'Muon',
  'Optimizer',
  'PartitionConfig',
  'PiecewiseConstantSchedule',
  'PiecewiseSchedule',
  'PolynomialSchedule',
  'RMSProp',
  'SqrtDecay',
  'StepwiseExponentialSchedule',
  'TensorPartitioner',
  'TransformerSchedule',
  'UpdateResult',
  'VarGrad',
  'WarmupCosineSchedule',
  'WarmupHoldDecaySchedule',
  'Workers',
]
