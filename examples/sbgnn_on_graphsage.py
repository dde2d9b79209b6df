"""S-BGNN's Dirichlet head, teacher and prior on PyG's GraphSAGE.

python examples/sbgnn_on_graphsage.py [cora]    # by default, on a generated graph
"""

import sys

from torch_geometric.nn import GraphSAGE

import graphuq as gq


def make(inputs, outputs):
    return GraphSAGE(inputs, 64, 2, outputs, dropout=0.5, norm="batch_norm")


data = gq.load(sys.argv[1]) if len(sys.argv) > 1 else gq.synthetic_graph(500, 2000, 16, 4)
model = gq.fit(data, "s-bgcn-t-k", backbone=make, seed=0)
result = model.predict(data, samples=50, seed=0)

right = (result.label == data.y)[data.test_mask]
dissonance = result.dissonance[data.test_mask]
print(f"Accuracy: {right.float().mean():.1%}")
print(f"Mean dissonance: {dissonance[right].mean():.2f} if right, {dissonance[~right].mean():.2f} if wrong")

model.save("model")
loaded = gq.load_model("model", backbone=make)  # a saved model holds no code
