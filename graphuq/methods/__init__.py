"""Networks with their ways of fitting. A method is a file here and a row below."""

from ..recipe import Recipe
from .base import Method
from .blend import Blend
from .standard import Standard

# A recipe has the first that takes it.
METHODS: dict[str, type[Method]] = {"blend": Blend, "standard": Standard}


def method_of(recipe: Recipe) -> Method:
    """It refuses a recipe whose settings do not go together."""
    return next(row for row in METHODS.values() if row.takes(recipe))(recipe)
