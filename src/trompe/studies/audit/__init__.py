"""An audit is a ready-made study of one detector on its own dataset, within a given time."""
