"""Processes that each hold a part of a generated graph, and get the model that one would get from all of it.

    graphuq generate --nodes 20000 --edges 400000 --classes 4 -o generated
    torchrun --standalone --nproc-per-node 2 examples/shards.py generated

Plain `python` runs it as one process, which then predicts a range of nodes at a time.
"""

import sys

import graphuq as gq

folder = sys.argv[1]  # each rank reads its own rows of this saved dataset
model = gq.fit(folder, "s-bgcn-t-k", seed=0, epochs=30, teacher_epochs=30, shard=True)
result = model.predict(folder, samples=20, seed=0, shard=True)
result.save("predictions.parquet")  # a folder with a part for each rank, which pandas reads as one table

first, last = result.nodes[[0, -1]].tolist()
strangest = result.nodes[result.vacuity.argmax()]
print(f"Of the nodes {first} to {last}, {strangest} has the least evidence for any class.")
