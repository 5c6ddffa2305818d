"""What the first surrogate sees in each file, remembered so that resuming is quick."""

import json
import time
from pathlib import Path
from typing import Any

from trompe.detectors.base import Detector
from trompe.errors import TrompeError, explained
from trompe.storage.digests import digest, file_digest
from trompe.storage.files import read_json, require_file, write_atomically
from trompe.values.images import load_image, pixel_digest
from trompe.values.scene import Scene

_SAVE_AFTER = 30.0  # seconds


class Sights:
    def __init__(self, detector: Detector, folder: Path, writes: bool) -> None:
        self._detector, self._writes = detector, writes
        self._file = folder / f"seen-{digest(detector.fingerprint, detector.labels)}.json"
        self._seen: dict[str, Any] = read_json(self._file) if self._file.exists() else {}
        self._saved, self._saved_at = len(self._seen), time.monotonic()
        self._outcomes: dict[Path, str | TrompeError] = {}

    def of(self, path: Path) -> tuple[str, Scene]:
        """The digest of its pixels, and its scene. A file has one outcome for the whole run."""
        if path not in self._outcomes:
            try:
                self._outcomes[path] = self._look(path)
            except TrompeError as error:
                self._outcomes[path] = TrompeError(str(error))  # with no hold on the image
        if isinstance(outcome := self._outcomes[path], TrompeError):
            raise outcome
        picture, scene = self._seen[outcome]
        return picture, Scene.from_dict(scene)

    def _look(self, path: Path) -> str:
        require_file(path)
        with explained(f"cannot read {path}"):
            key = file_digest(path)
        if key not in self._seen:
            image = load_image(path)
            self._seen[key] = [pixel_digest(image), self._detector.detect(image).to_dict()]
            if time.monotonic() - self._saved_at > _SAVE_AFTER:
                self.save()
        return key

    def save(self) -> None:
        if self._writes and len(self._seen) > self._saved:
            write_atomically(self._file, json.dumps(self._seen))
            self._saved, self._saved_at = len(self._seen), time.monotonic()
