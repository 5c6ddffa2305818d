"""A real photograph that needs no download."""

from trompe.images import Image


def coffee() -> Image:
    """A cup and a spoon on a table, by Rachel Michetti (CC0), as scikit-image ships it."""
    from skimage import data

    image: Image = data.coffee()
    return image
