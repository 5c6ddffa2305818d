"""Detectors own their quirks: nothing outside this package knows one family from another."""
