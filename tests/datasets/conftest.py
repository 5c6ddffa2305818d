import json

import PIL.Image
import pytest


@pytest.fixture
def write(tmp_path):
    """Writes {name: content}: bytes, text, data as JSON, or a (width, height) for a picture."""

    def write(files):
        for name, content in files.items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, tuple):
                PIL.Image.new("RGB", content).save(path)
            elif isinstance(content, bytes):
                path.write_bytes(content)
            else:
                text = content if isinstance(content, str) else json.dumps(content)
                path.write_bytes(text.encode())
        return tmp_path

    return write


@pytest.fixture
def coco():
    """A COCO document of 100 by 50 images, from {file name: category ids}."""

    def coco(images, names=("cat", "dog")):
        return {
            "images": [
                {"id": number, "file_name": name, "width": 100, "height": 50}
                for number, name in enumerate(images)
            ],
            "annotations": [
                {"image_id": number, "category_id": category, "bbox": [10, 20, 30, 15]}
                for number, categories in enumerate(images.values())
                for category in categories
            ],
            "categories": [{"id": number, "name": name} for number, name in enumerate(names)],
        }

    return coco


@pytest.fixture
def voc():
    def voc(*labels, filename="", size=(100, 50), inside=""):
        box = "<bndbox><xmin>10</xmin><ymin>20</ymin><xmax>40.5</xmax><ymax>35</ymax></bndbox>"
        objects = "".join(f"<object>{inside}<name>{name}</name>{box}</object>" for name in labels)
        sides = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
        return f"<annotation><filename>{filename}</filename>{sides}{objects}</annotation>"

    return voc
