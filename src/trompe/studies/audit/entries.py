"""What an audit keeps of each photograph: a file under store/, and pictures of the first few."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from trompe.datasets.load import Photographs
from trompe.progress import Deadline, OutOfTime
from trompe.storage.digests import digest, file_digest
from trompe.storage.files import read_json, write_atomically
from trompe.studies.accuracy import matches
from trompe.studies.audit.cascade import Auditor, Photograph
from trompe.studies.audit.protocol import PLAN_EVERY, PROBE_EVERY
from trompe.studies.audit.summary import Entry
from trompe.values.drawing import with_boxes
from trompe.values.images import encode_jpeg, load_image, save_image

_PICTURED = 6


@dataclass(frozen=True)
class Entries:
    """`key` holds all of the audit that decides an entry. Those of another key are kept."""

    folder: Path
    photographs: Photographs
    auditor: Auditor
    key: str

    def of(self, position: int, path: Path, until: Deadline, attacks: bool) -> Entry:
        """From the store, unless the photograph, its annotations or the audit have changed."""
        file = self.folder / "store" / f"{digest(self.key, path.parent.name, path.name)}.json"
        if not file.exists() and (attacks or position):
            until.enforce()
        truth = self.photographs.truth(path)
        key = digest(self.key, file_digest(path), truth)
        if (stored := read_json(file) if file.exists() else {}).get("key") == key and (
            stored["attacked"] or not attacks
        ):
            return stored
        on_step = until.enforce if attacks or position else None
        if on_step:  # before the image is decoded for nothing
            on_step()
        photograph = Photograph(self.auditor, load_image(path), truth, on_step)
        reports = matches(photograph.truth, photograph.scene)
        entry = {
            "key": key,
            "name": path.name,
            "picture": photograph.record.picture,
            "truth": photograph.truth,
            "found": [at for at in reports if at >= 0],
            "flags": stored["flags"] if stored.get("key") == key else photograph.flags(),
            "attacked": attacks,
            "planned": not self.auditor.own or position % PLAN_EVERY == 0,
            "probe": self.auditor.always_probes or position % PROBE_EVERY == 0,
        }
        if attacks:
            try:
                photograph.attack(position % PROBE_EVERY == 0, position % PLAN_EVERY == 0)
            except OutOfTime:
                entry |= {"attacked": False, "cut_short": len(photograph.outcomes) > 1}
            is_pictured = position < _PICTURED
            entry["examples"] = self._examples(photograph, file.stem) if is_pictured else []
        entry["outcomes"] = [asdict(outcome) for outcome in photograph.outcomes]
        write_atomically(file, json.dumps(entry))
        return entry

    def _examples(self, photograph: Photograph, stem: str) -> list[dict[str, Any]]:
        """For half of them the faintest relabelling, and else the attack that left least."""
        record, pairs = (
            photograph.record,
            list(zip(photograph.outcomes, photograph.pictures, strict=True)),
        )
        if len(pairs) == 1:
            return []
        relabels = any(one.hit and one.target for one, _ in pairs) and int(stem, 16) % 2
        outcome, picture = min(
            pairs[1:],
            key=lambda p: (
                not (p[0].hit and p[0].target) if relabels else p[0].found,
                p[0].eps,
                p[0].false,
            ),
        )
        for name, shown in (("clean", record.picture), ("attacked", picture)):
            drawn = with_boxes(record.image(shown), record.scene(photograph.detector, shown))
            write_atomically(
                self.folder / "examples" / f"{stem}-{name}.jpg", encode_jpeg(drawn, 85)
            )
        if record.clean.size < 1_000_000:
            save_image(self.folder / "examples" / f"{stem}.png", record.image(picture))
        about = {
            key: getattr(outcome, key) for key in ("attacker", "eps", "target", "hit", "found")
        }
        return [about | {"stem": stem, "clean": photograph.outcomes[0].found}]
