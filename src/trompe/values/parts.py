"""`I/N`: one of N disjoint parts of a list."""

import re
from dataclasses import dataclass

from trompe.errors import TrompeError


@dataclass(frozen=True)
class Part:
    """Part `number` of `count`, from 1. Part 0 is part N, so job arrays may start at 0 or 1."""

    number: int = 1
    count: int = 1

    @classmethod
    def parse(cls, text: str | None) -> "Part":
        if text is None:
            return cls()
        found = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)
        if not found or int(found[2]) == 0 or int(found[1]) > int(found[2]):
            raise TrompeError(f'"{text}" is not a part; write I/N with I up to N, such as 1/4')
        return cls(int(found[1]) or int(found[2]), int(found[2]))

    def holds(self, position: int) -> bool:
        return position % self.count == self.number - 1

    def __str__(self) -> str:
        return f"{self.number}/{self.count}"
