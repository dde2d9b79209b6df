"""Where graphuq departs from each paper, or fills a gap in it. Every reproduction prints these."""

from .published import GDC, S_BGNN


def _items(text: str) -> list[str]:
    return [" ".join(item.split()) for item in text.split("\n        - ")[1:]]


DEPARTURES = {
    S_BGNN: _items("""
        - A full run gives the GCNs the paper's 50 seeds on Cora and Citeseer. It gives other runs 10, as the
          paper's dense graphs have, and the longest 3. All models meet the same splits.
        - Accuracy on the citation graphs is over their standard 1,000 test nodes. AUROC and AUPR are over
          every node that neither trains nor validates, from which the paper draws 50 random sets of 1,000.
          Dense graphs are scored on all such nodes too.
        - The epistemic column of Tables 4 and 9 has runs of its own, of the paper's 20,000 epochs. We take
          the teacher to train as long, and the prior to keep its weight of 0.001. The paper says neither, and
          its authors' code has no such run. In Tables 3 and 8 one fit gives every measure.
        - The paper ramps both KL terms to 1, which costs accuracy. As in its authors' code, only the
          teacher's is ramped, averaged over nodes and classes, and the prior's weight is 0.001. The teacher
          is pre-trained, as in Algorithm 2.
        - For the other measures of unseen classes, the prior's weight is 0.1, as in the authors' code, for
          1,000 epochs and not Table 6's 200. The other Dirichlet models train as long, so that the ablation
          compares like with like.
        - The classes left out are those of the authors' code: 4–6 of Cora, 3–5 of Citeseer and 2 of Pubmed.
          That makes a third of Cora's nodes unseen, where the paper says 38%.
        - Measures are averaged over samples, as the paper says; its authors' code averages the network's
          output first.
        - Early stopping looks at validation accuracy every 5 epochs, with a patience of 100.
        - Citation features are divided by their row sums, and Coauthor Physics' stay raw. The Amazon graphs'
          take TF-IDF: on raw words, attention saturates, and a Dirichlet head can lose a class for good.
        - The GCNs on citation graphs have no bias, as in the authors' code. On Cora and Citeseer the strong
          prior brings one to the output, where it carries the level of evidence. Weight decay applies to the
          first layer only.
        - The GATs on Pubmed average 8 output heads, as in "Graph Attention Networks". That gained a point of
          validation accuracy; dropping the bias or halving the attention's dropout gained none.
        - The GATs on the dense graphs, which the paper could not run, take Table 6's dropout and weight decay
          and Table 7's attention.
        - Rows of models that graphuq does not implement are left out, and so is GCN*, which the paper quotes.
    """),
    GDC: _items("""
        - The slides give no settings or seed counts. We start from the authors' code: width 128, 2 blocks,
          row-normalised A + I, raw features, Adam at 0.005, L2 0.005 and at most 2,000 epochs. The changes to
          these were chosen on validation nodes.
        - The epoch is chosen on validation accuracy, every 5 epochs with a patience of 100. Prediction draws
          100 samples, not 20, with hard masks.
        - A keep rate's prior is Beta(0.8, 1), since the slides' closed-form KL is exact only where the second
          parameter is 1.
        - A relaxed mask divides both logits by the temperature; the slides divide only the first.
        - The L2 term is weighted by the keep rate, as the variational bound has it; the authors' code takes
          the drop rate.
        - gcn-do, gcn-de and gcn-do-de have fixed rates of 0.5, and were tuned less than the learnt models.
          The last two draw once for both directions of an edge and then renormalise, as DropEdge does.
        - Learnt rates start at a drop rate of 0.2, and have feature dropout of 0.5 beside them. From 0.5, L2
          erases a 4-layer network before it learns.
        - With more than 2 layers the weights are averaged, since accuracy wavers by two points between
          epochs, and the KL weight of relaxed masks is 0.01, not 1.
        - With more than 4 layers the width is 64, the weights between hidden layers start as the identity,
          and L2 is 0.0005. Learnt rates then renormalise, with dropout of 0.2, since unscaled masks shrink
          the signal in each layer. There are no residuals.
        - At 16 layers, each of the three plotted models was tried at rates of 0.2 and 0.5 and with Adam at
          0.002 and 0.005. None gained more than 0.3 points of validation accuracy, so none was changed.
        - Learnt rates on Cora at 4 layers take dropout of 0.8 in training only, Adam at 0.02, L2 0.002 and
          symmetric normalisation.
        - Learnt rates on Citeseer take L2 0.03 and no bias, and at 3 or 4 layers start from identity weights.
        - DropEdge in the curves is our addition. PAvPU takes the entropy, with thresholds from
          its lowest value to its highest.
        - Total variation is divided by the layer's squared norm, so that shrinking does not pass for
          smoothing. Its runs all normalise symmetrically, which changes it more than the masks do.
    """),
}
