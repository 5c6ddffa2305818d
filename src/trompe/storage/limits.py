"""Sizes past which input is refused. Each is listed in docs/files.md."""

MAX_PIXELS = 120_000_000
MAX_IMAGE_BYTES = 1 << 30
MAX_ANNOTATION_BYTES = 2 << 30  # after decompression
MAX_TEXT_BYTES = 256 << 20
MAX_ANNOTATED_OBJECTS = 20_000  # in one image of a dataset or a scene file
MAX_PLANNED_OBJECTS = 1_000
MAX_LABELS = 5_000
MAX_SIDE = 1_000_000  # pixels, as an annotation file states them
MAX_DATASET_FILES = 5_000_000
MAX_LABEL_FILE_BYTES = 16 << 20  # one image's VOC or YOLO file, or a data.yaml
