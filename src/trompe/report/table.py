"""One table, for a page, a paper or a spreadsheet. Users' text stays text in each."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "ε": r"$\epsilon$",
    "→": r"$\to$",
    "×": r"$\times$",
    "−": "$-$",
    "–": "--",
}


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    note: str = ""

    def text(self) -> str:
        lines = [[str(cell) for cell in row] for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        aligned = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
        return "\n".join([self.title, *aligned])

    def markdown(self) -> str:
        def line(cells: Iterable[Any]) -> str:
            return "| " + " | ".join(map(_markdown, cells)) + " |"

        lines = [line(self.header), "|" + "---|" * len(self.header), *map(line, self.rows)]
        return (
            "\n".join(
                [f"### {_markdown(self.title)}", "", *lines, "", _markdown(self.note)]
            ).strip()
            + "\n"
        )

    def latex(self) -> str:
        def line(cells: Iterable[Any]) -> str:
            return " & ".join(map(_latex, cells)) + r" \\"

        return "\n".join(
            [
                r"\begin{table*}\centering\small",
                rf"\caption{{{_latex(f'{self.title}. {self.note}'.strip())}}}",
                rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}\hline",
                line(self.header) + r"\hline",
                *map(line, self.rows),
                r"\hline\end{tabular}",
                "\\end{table*}\n",
            ]
        )

    def csv(self) -> str:
        text = io.StringIO()
        csv.writer(text).writerows([map(_inert, row) for row in (self.header, *self.rows)])
        return text.getvalue()


def _markdown(cell: Any) -> str:
    text = re.sub(r"([\\`*_\[\]|~$])", r"\\\1", " ".join(str(cell).split()))
    return text.replace("&", "&amp;").replace("<", "&lt;")


def _latex(cell: Any) -> str:
    return "".join(_LATEX.get(sign, sign) for sign in " ".join(str(cell).split()))


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    looks_live = isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell)
    return f"'{cell}" if looks_live else cell
