"""Reading and writing files, within limits and safely."""
