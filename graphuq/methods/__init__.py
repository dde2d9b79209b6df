"""Networks with their ways of fitting. A method is a file here and a row below."""

from ..backbones.custom import Factory
from ..recipe import Recipe
from .base import Method
from .blend import Blend
from .ensemble import Ensemble
from .gpn import GPN
from .mixture import Mixture
from .standard import Standard
from .wrapped import Wrapped

# A recipe has the first that takes it.
METHODS: dict[str, type[Method]] = {
    "ensemble": Ensemble,
    "mixture": Mixture,
    "blend": Blend,
    "gpn": GPN,
    "wrapped": Wrapped,
    "standard": Standard,
}


def method_of(recipe: Recipe, factory: Factory | None = None) -> Method:
    """It refuses a recipe whose settings do not go together."""
    return next(row for row in METHODS.values() if row.takes(recipe))(recipe, factory)
