"""What real scenes look like: which labels meet, where they lie, and whole layouts."""

from trompe.context.build import build_context
from trompe.context.context import Context
from trompe.context.pspm import PSPM_FORMAT, Pspm, load_pspm, save_pspm
from trompe.context.store import BUILT_IN, CONTEXT_FORMAT, load_context, save_context

__all__ = [
    "BUILT_IN",
    "CONTEXT_FORMAT",
    "PSPM_FORMAT",
    "Context",
    "Pspm",
    "build_context",
    "load_context",
    "load_pspm",
    "save_context",
    "save_pspm",
]
