"""Networks that any head can train. A backbone is a file here and a row below: see docs/adding-a-model.md."""

from . import custom
from .base import Backbone
from .gat import GAT
from .gcn import GCN
from .gdc import GDC

BACKBONES: dict[str, type[Backbone]] = {"gcn": GCN, "gdc": GDC, "gat": GAT, custom.NAME: custom.Custom}
