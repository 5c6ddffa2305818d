"""A report is a pure function of stored results."""
