"""`graphuq demo`."""

import torch

from ..core.checks import check_device
from ..data import digits, leave_out
from ..evaluation.metrics import score, summarise
from ..models.fitting import fit
from .options import Device
from .tables import new_table, plain_console, print_summary

_HIDDEN = (7, 8, 9)  # the highest labels, so that leaving them out renumbers nothing
_SHOWN = 8


def demo(device: Device = "cpu") -> None:
    """Train on a graph of handwritten digits with three classes hidden. Needs no download."""
    data = leave_out(digits(), _HIDDEN).to(check_device(device))
    console = plain_console()
    console.print(
        f"scikit-learn's {data.graph.num_nodes:,} handwritten digits, each linked to its nearest neighbours. "
        f"S-BGCN-T-K learns from {int(data.train_mask.sum())} labels, none of them a 7, an 8 or a 9.\n"
    )
    model = fit(data, "s-bgcn-t-k", seed=0, progress=True, prior_weight=0.1, select="last", epochs=500)
    result = model.predict(data, seed=0)
    print_summary(console, summarise([score(result, data)]), spread=False)

    unseen = data.y >= model.num_classes
    assert result.vacuity is not None and result.dissonance is not None
    for title, doubt, among in (
        ("Least evidence (vacuity), of all test nodes", result.vacuity, data.test_mask),
        ("Most conflict (dissonance), of the digits it knows", result.dissonance, data.test_mask & ~unseen),
    ):
        table = new_table("node", "digit", "predicted", "vacuity", "dissonance", "")
        for node in torch.where(among, doubt, -1).topk(_SHOWN).indices.tolist():
            digit, label = int(data.y[node]), int(result.label[node])
            verdict = "never seen" if unseen[node] else "right" if digit == label else "wrong"
            measures = f"{result.vacuity[node]:.2f}", f"{result.dissonance[node]:.2f}"
            table.add_row(str(node), str(digit), str(label), *measures, verdict)
        console.print(f"\n{title}:", table)
