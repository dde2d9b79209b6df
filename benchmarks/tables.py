from .results import ratios, timed

NAMES = "tuned_torch embedding_bag compacted compiled torch_sparse torch_scatter pyg dense kept_bags kept_csr kept_graphuq".split()


def summary(cases, device):
    return "\n".join(
        f"{c['work']} {c['graph']} {c['options']} {c['note'] or ''}\n    "
        + "  ".join(
            f"{n} {e['seconds'] * 1e3:.4g}ms ({e['seconds'] / timed(c)['graphuq']:.2f}x {e['peak_bytes'] / 1e6:.0f}MB)"
            if "seconds" in e
            else f"{n} {e['absent']}"
            for n, e in c["contenders"].items()
        )
        for c in cases
    )
