"""What a backbone's output means, and the loss that trains it. A head is a file here and a row below."""

from .base import Head
from .dirichlet import Dirichlet
from .softmax import Softmax

HEADS: dict[str, type[Head]] = {"softmax": Softmax, "dirichlet": Dirichlet}
