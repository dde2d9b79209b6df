"""The pieces of work that are timed, each written for graphuq and for its peers."""

from .accelerated import Accelerated, FreshBatches
from .aggregation import Aggregation, LearntAggregation, RelaxedAggregation
from .attention import Attention
from .base import Run, Workload
from .dirichlet import Loss, Measures
from .features import Dropout, SparseInput
from .gdc import GdcStep
from .layers import GatLayer, GcnLayer, GdcLayer
from .recipes import CapturedFit, ShortRun
from .sampling import EdgeDropout, PublicLayers
from .sbgcn import Epoch, FitAndPredict, Prediction
from .structure import DrawSum, EdgeMask, Grouping, Prior

__all__ = [
    "Accelerated",
    "Aggregation",
    "Attention",
    "CapturedFit",
    "DrawSum",
    "Dropout",
    "EdgeDropout",
    "EdgeMask",
    "Epoch",
    "FitAndPredict",
    "FreshBatches",
    "GatLayer",
    "GcnLayer",
    "GdcLayer",
    "GdcStep",
    "Grouping",
    "LearntAggregation",
    "Loss",
    "Measures",
    "Prediction",
    "Prior",
    "PublicLayers",
    "RelaxedAggregation",
    "Run",
    "ShortRun",
    "SparseInput",
    "Workload",
]
