"""Mini-batches of a generated graph, shared among processes, with a checkpoint.

    torchrun --standalone --nproc-per-node 2 examples/mini_batches_on_ranks.py

Plain `python` runs it as one process. Stop it and run it again: it goes on from checkpoint.safetensors.
"""

import os

import graphuq as gq

data = gq.data.synthetic_graph(2000, 40_000, features=16, classes=4, seed=0)  # the same on every rank
model = gq.fit(
    data,
    "s-bgcn-t-k",
    seed=0,
    epochs=20,
    teacher_epochs=20,
    batch_size=40,  # training nodes per step, over all the ranks
    fanout=(10, 5),  # neighbours of each, and neighbours of each of those
    checkpoint="checkpoint.safetensors",
    distributed=True,
)
whole = model.predict(data, samples=20, seed=0, distributed=True)
sampled = model.predict(data, samples=20, seed=0, fanout=5, distributed=True)

if os.environ.get("RANK", "0") == "0":  # every rank has the same results
    for name, result in (("All neighbours", whole), ("Five drawn per sample", sampled)):
        accuracy = (result.label == data.y)[data.test_mask].float().mean()
        print(f"{name}: accuracy {accuracy:.1%}, mean epistemic uncertainty {result.epistemic.mean():.3f}")
