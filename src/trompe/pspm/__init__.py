"""Measuring ZQA's PSPM. The table itself is in `context`, where planners find it."""
