"""Pages that show a context and a PSPM."""

from pathlib import Path

from trompe.context import Context, Pspm
from trompe.report.figures import heat_map, placement_picture
from trompe.report.page import photograph, write_page

_MOST_PLACEMENTS = 300


def write_context_page(context: Context, path: Path) -> Path:
    labels = context.labels[:_MOST_PLACEMENTS]
    return write_page(
        path,
        "context.html",
        title=f"The context {context.name}",
        about=context.describe(),
        heat_map=heat_map(
            context.labels,
            context.cooccurrence.counts.astype(float),
            "pairs seen together",
            counts=True,
        ),
        placements=[(label, photograph(placement_picture(context, label))) for label in labels],
    )


def write_pspm_page(pspm: Pspm, path: Path) -> Path:
    return write_page(
        path,
        "pspm.html",
        title="Perturbation success probabilities",
        pspm=pspm,
        chances=heat_map(pspm.labels, pspm.chances, "chance of success"),
        uncertainty=heat_map(pspm.labels, pspm.uncertainty, "standard error"),
    )
