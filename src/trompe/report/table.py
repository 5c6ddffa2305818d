"""One table, for a page, a paper or a spreadsheet. Users' text stays text in each."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Sequence
from html import escape
from typing import Any, NamedTuple

from trompe.studies.stats import Difference, Rate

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
    best: Collection[tuple[int, int]] = ()  # rows and columns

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

    def html(self) -> str:
        def line(tag: str, cells: Iterable[Any]) -> str:
            return (
                "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"
            )

        lines = [line("th", self.header), *(line("td", row) for row in self.rows)]
        return f"<table><caption>{escape(self.title)}</caption>{''.join(lines)}</table>\n"

    def latex(self) -> str:
        """For booktabs. A sample size that a whole table shares is stated once."""
        rates = [cell for row in self.rows for cell in row if isinstance(cell, Rate | Difference)]
        sizes = {rate.n for rate in rates}
        shared = f", n={sizes.pop()}" if len(sizes) == 1 else ""

        def line(cells: Iterable[Any], number: int | None = None) -> str:
            texts = (_latex(str(cell).replace(f"{shared})", ")")) for cell in cells)
            marked = (
                rf"\textbf{{{text}}}" if (number, column) in self.best else text
                for column, text in enumerate(texts)
            )
            return " & ".join(marked) + r" \\"

        bold = " Bold marks a lead that is clear at 95%." * bool(self.best)
        caption = f"{self.title}{shared}. {self.note}".strip() + bold
        return "\n".join(
            [
                r"\begin{table*}\centering\small",
                rf"\caption{{{_latex(caption)}}}",
                rf"\label{{tab:{re.sub(r'[^a-z0-9]+', '-', self.title.lower()).strip('-')}}}",
                rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}\toprule",
                line(self.header) + r"\midrule",
                *(line(row, number) for number, row in enumerate(self.rows)),
                r"\bottomrule\end{tabular}",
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
