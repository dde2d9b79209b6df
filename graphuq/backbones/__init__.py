"""Networks that any head can train. A backbone is a file here and a row below: see docs/adding-a-model.md."""

from . import custom
from .appnp import APPNP
from .base import Backbone
from .gat import GAT
from .gatv2 import GATv2
from .gcn import GCN
from .gcnii import GCNII
from .gcnii_gdc import MaskedGCNII
from .gdc import GDC
from .gin import GIN
from .sage import SAGE

BACKBONES: dict[str, type[Backbone]] = {
    "gcn": GCN,
    "gdc": GDC,
    "gat": GAT,
    "gatv2": GATv2,
    "sage": SAGE,
    "gin": GIN,
    "appnp": APPNP,
    "gcnii": GCNII,
    "gcnii-gdc": MaskedGCNII,
    custom.NAME: custom.Custom,
}
