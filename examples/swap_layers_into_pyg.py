"""graphuq's layers in a PyG model, on scikit-learn's digits. Needs torch-geometric."""

import torch
import torch.nn.functional as F
import torch_geometric as pyg

import graphuq as gq

torch.manual_seed(0)
data = gq.data.digits()
x, y, graph = data.x, data.y, data.graph  # for PyG's `Data`, graph = gq.Graph(data)


class Net(torch.nn.Module):
    def __init__(self, first: torch.nn.Module, second: torch.nn.Module):
        super().__init__()
        self.first, self.second = first, second

    def forward(self, x: torch.Tensor, edges: gq.Graph | torch.Tensor) -> torch.Tensor:
        return self.second(F.dropout(self.first(x, edges).relu(), 0.2, self.training), edges)


# `accelerate` gives a PyG model our kernels. It shares the parameters, and gives PyG's answers.
theirs = Net(pyg.nn.GATv2Conv(64, 8, heads=4), pyg.nn.SAGEConv(32, 10)).eval()
fast = gq.accelerate(theirs)
difference = (fast(x, graph.edge_index) - theirs(x, graph.edge_index)).abs().max().item()
print(f"largest difference from PyG: {difference:.1e}")

# Our own layers fit in the same model, and GDCConv learns how many edges to drop.
model = Net(gq.nn.GDCConv(64, 32, learn="beta-bernoulli"), gq.nn.GDCConv(32, 10, learn="beta-bernoulli"))
optimiser = torch.optim.Adam(model.parameters(), lr=0.02)


def data_loss() -> torch.Tensor:
    return F.cross_entropy(model(x, graph)[data.train_mask], y[data.train_mask])


for _ in range(100):
    # `data_loss()` alone would train on relaxed masks. ARM trains on hard ones, and takes two passes.
    loss = gq.nn.arm_loss(model, data_loss) + gq.nn.kl_divergence(model) / data.train_mask.sum()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()

result = gq.nn.monte_carlo(model, x, graph, samples=20)
right, entropy = (result.probs.argmax(1) == y)[data.test_mask], result.entropy[data.test_mask]
print(f"accuracy: {right.float().mean():.1%}")
print(f"mean entropy: {entropy[right].mean():.2f} where right, {entropy[~right].mean():.2f} where wrong")
print(f"drop rates: {model.first.drop_rate():.2f} and {model.second.drop_rate():.2f}")
