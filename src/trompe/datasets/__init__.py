"""Annotation files in, scenes out: COCO, VOC and YOLO, as labelling tools save them."""

from trompe.datasets.dataset import Dataset
from trompe.datasets.load import EVERY_SPLIT, load_dataset, load_splits
from trompe.datasets.results import load_scenes

__all__ = ["EVERY_SPLIT", "Dataset", "load_dataset", "load_scenes", "load_splits"]
