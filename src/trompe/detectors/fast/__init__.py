"""Making a model quick, with the same answers."""
