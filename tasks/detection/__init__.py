"""Waymo's metrics for 3D object detection. It needs the 'detection' extra."""

from lingo.tasks.detection.files import ScoreFiles
from lingo.tasks.detection.iou import Iou
from lingo.tasks.detection.metric import WaymoApMetric
from lingo.tasks.detection.precision_recall import Score

__all__ = ['Iou', 'Score', 'ScoreFiles', 'WaymoApMetric']
