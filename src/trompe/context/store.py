"""A context in one file, and the two that come with Trompe."""

from functools import cache
from pathlib import Path

import numpy as np

from trompe.context.context import Context
from trompe.context.counts import Cooccurrence, Multiplicity
from trompe.context.layouts import Layouts
from trompe.context.placement import COMPONENTS, Placement
from trompe.context.scene_model import SceneModel
from trompe.errors import TrompeError, suggestion
from trompe.storage.archives import Arrays, Format, require_shape
from trompe.storage.files import PathLike
from trompe.values.labels import Labels

BUILT_IN = ("coco", "voc")
CONTEXT_FORMAT = Format("context", 2, "trompe context build")


def save_context(context: Context, path: PathLike) -> None:
    header = {"name": context.name, "labels": context.labels, "notes": context.notes}
    CONTEXT_FORMAT.save(path, header, context.arrays())


def load_context(given: PathLike | Context = "coco", base: Path = Path()) -> Context:
    """A built-in context by name, or a file. A file that is itself named coco is `./coco`."""
    if isinstance(given, Context):
        return given
    if isinstance(given, str) and given.strip().lower() in BUILT_IN:
        return _built_in(given.strip().lower())
    path = base / Path(given).expanduser()
    if not path.exists() and str(given).isalnum():
        raise TrompeError(
            f'no file or built-in context "{given}"{suggestion(str(given), BUILT_IN)}'
        )
    return _read(path)


@cache
def _built_in(name: str) -> Context:
    context = _read(Path(__file__).with_name("builtin") / f"{name}.ctx")
    for array in context.arrays().values():
        array.flags.writeable = False  # every caller shares this one
    return context


def _read(path: Path) -> Context:
    with CONTEXT_FORMAT.open(path) as (header, arrays):  # version 1 never has a scene model
        labels = Labels(header["labels"], f"the context {header['name']}")
        size = len(labels)
        placement = Placement(
            labels,
            require_shape(arrays["weights"], size, COMPONENTS),
            require_shape(arrays["means"], size, COMPONENTS, 4),
            require_shape(arrays["covariances"], size, COMPONENTS, 4, 4),
            require_shape(arrays["floors"], size),
        )
        distances = arrays.get("distances")
        return Context(
            header["name"],
            labels,
            require_shape(arrays["box_counts"], size),
            Cooccurrence(labels, require_shape(arrays["cooccurrence"], size, size)),
            Multiplicity(labels, require_shape(arrays["multiplicity"], size, -1)),
            placement,
            _layouts(labels, arrays) if "starts" in arrays else None,
            None if distances is None else require_shape(distances, size, size),
            tuple(header["notes"]),
            SceneModel.from_arrays(labels, arrays),
        )


def _layouts(labels: Labels, arrays: Arrays) -> Layouts:
    starts = require_shape(arrays["starts"], -1)
    images, boxes = len(starts) - 1, int(starts[-1])
    label_ids = require_shape(arrays["label_ids"], boxes)
    if (
        starts[0]
        or (np.diff(starts) < 0).any()
        or not 0 <= label_ids.min() <= label_ids.max() < len(labels)
    ):
        raise TrompeError("its layouts point outside their arrays")
    return Layouts(
        labels,
        require_shape(arrays["image_ids"], images),
        require_shape(arrays["image_names"], images),
        starts,
        label_ids,
        require_shape(arrays["centres"], boxes, 4),
    )
