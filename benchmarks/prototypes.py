"""Makes the built-in prototypes of COCO's labels, from photographs that no figure is measured on.

python benchmarks/prototypes.py DATA
"""

import shutil
import sys
import tempfile
from pathlib import Path

import trompe
from trompe.detectors.prototypes import built_in_path, measured
from trompe.engine.setup import DEFAULT_BACKBONES


def main():
    coco = Path(sys.argv[1]) / "coco"
    with tempfile.TemporaryDirectory() as folder:
        (even := Path(folder, "val2017")).mkdir()
        for name in ("val2017", "val2017-no-person"):
            for photograph in sorted((coco / name).iterdir())[::2]:
                shutil.copy(photograph, even)
        annotations = shutil.copy(coco / "annotations/instances_val2017.json", even)
        sources = annotations, coco / "annotations/instances_train2017.json.gz"
        datasets = [trompe.load_dataset(source) for source in sources]
        for name in DEFAULT_BACKBONES:
            found = measured(datasets, trompe.load_detector(name).describe_crop)
            found.save(built_in_path(name.removeprefix("timm:")))
            print(f"{name}: {len(found.labels)} labels")


if __name__ == "__main__":
    main()
