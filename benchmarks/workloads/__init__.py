"""The pieces of work that are timed, each written for graphuq and for its peers."""

from .aggregation import Aggregation, LearntAggregation, RelaxedAggregation
from .attention import Attention
from .base import Run, Workload
from .gdc import GdcStep
from .layers import GatLayer, GcnLayer, GdcLayer
from .sbgcn import Epoch, FitAndPredict, Prediction
