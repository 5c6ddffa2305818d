"""Adversarial training of the detector that a user has, with no labels."""
