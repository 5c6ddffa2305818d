"""Planners, perturbers and defences by name, whether they are ours or a user's."""
