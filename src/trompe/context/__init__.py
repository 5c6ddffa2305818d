"""What real scenes look like: which labels meet, where they lie, and whole layouts."""

from trompe.context.build import build_context
from trompe.context.context import Context
from trompe.context.store import BUILT_IN, CONTEXT_FORMAT, load_context, save_context

__all__ = [
    "BUILT_IN",
    "CONTEXT_FORMAT",
    "Context",
    "build_context",
    "load_context",
    "save_context",
]
