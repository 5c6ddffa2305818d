"""A defence looks at what the victim reports, and some at the image. It gives a `Finding`."""
