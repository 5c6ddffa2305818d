"""How far apart labels are in meaning: the cosine distance between their word vectors."""

import gzip
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from trompe.errors import TrompeError, explained
from trompe.storage.files import require_file
from trompe.storage.hub import load_pretrained
from trompe.values.boxes import Floats
from trompe.values.labels import label_key

SENTENCE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_LONGEST_LINE = 1 << 20
_LONGEST_LABEL = 8  # words


def cosine_distances(vectors: Floats) -> Floats:
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    # Rounded, so that neither a machine's last digits nor the labels' order can break a tie.
    return (1 - units @ units.T).clip(0, 2).round(6)


@lru_cache(maxsize=4)
def embedded_distances(labels: tuple[str, ...]) -> Floats:
    """From the sentence model, as it was trained to be used: the mean over a label's tokens."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    tokenizer = load_pretrained(AutoTokenizer, SENTENCE_MODEL)
    model = load_pretrained(AutoModel, SENTENCE_MODEL)
    tokens = tokenizer(list(labels), padding=True, truncation=True, return_tensors="pt")
    with torch.no_grad():
        states = model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]
    return cosine_distances(states.sum(dim=1).double().numpy())


def read_vectors(path: Path, labels: Sequence[str]) -> Floats:
    """[labels, size] from GloVe or word2vec text. A missing phrase is the mean of its words."""
    parts = {label: [label_key(word) for word in label_key(label).split()] for label in labels}
    wanted = {*map(label_key, labels), *(word for words in parts.values() for word in words)}
    spellings = {label.replace("_", " ") for label in labels} | wanted
    found: dict[str, Floats] = {}
    exact: set[str] = set()
    require_file(path)
    with explained(f"cannot read {path} as GloVe or word2vec text"):
        for number, word, values in _entries(path):
            key = label_key(word)
            # These files tell "Apple" from "apple": the label's own spelling wins, else the first.
            is_exact = word.replace("_", " ") in spellings
            if key in wanted and key not in exact and (is_exact or key not in found):
                found[key] = _vector(number, values)
                if is_exact:
                    exact.add(key)

    used = {
        label: [label_key(label)] if label_key(label) in found else parts[label] for label in labels
    }
    if missing := [label for label in labels if not found.keys() >= set(used[label])]:
        more = f" and {len(missing) - 6} more" if len(missing) > 6 else ""
        raise TrompeError(
            f"{path} has no vector for {', '.join(missing[:6])}{more}; add a line for each, "
            "or leave out --vectors"
        )
    return np.array([np.mean([found[key] for key in used[label]], axis=0) for label in labels])


def _entries(path: Path) -> Iterator[tuple[int, str, list[str]]]:
    """Line number, word and values. The file is streamed, as GloVe's run to gigabytes."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    size = 0
    with opener(path, "rt", encoding="utf-8-sig", errors="replace") as stream:
        for number, line in enumerate(iter(lambda: stream.readline(_LONGEST_LINE), ""), start=1):
            # Not split(): published files have "words" that are a no-break space.
            fields = list(filter(None, line.rstrip("\n").replace("\t", " ").split(" ")))
            if "\0" in line:
                raise TrompeError("it is binary, or not UTF-8; save the vectors as UTF-8 text")
            if not fields or (fields[0] == "#" and not _is_number(fields[-1])):
                continue
            if not size and len(fields) == 2 and all(map(str.isdecimal, fields)):
                size = int(fields[1])  # word2vec's header: the number of words, and their size
                continue
            size = size or len(list(takewhile(_is_number, reversed(fields[1:]))))
            words = fields[:-size]
            spare_value = len(words) > 1 and "." in words[-1] and _is_number(words[-1])
            if spare_value or not 0 < len(words) <= _LONGEST_LABEL:
                raise TrompeError(
                    f"line {number} is not a word and then {size or 'its'} numbers, "
                    "with spaces between them and points for decimals"
                )
            yield number, " ".join(words), fields[-size:]


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _vector(number: int, values: list[str]) -> Floats:
    with explained(f"line {number}"):
        vector = np.array(values, dtype=np.float64)
    if not np.isfinite(vector).all() or not vector.any():
        raise TrompeError(f"line {number} has a vector that is all zeros or not finite")
    return vector
