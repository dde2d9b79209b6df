"""The papers' figures for the models that graphuq implements, in percent and as they are printed.

A row is a model and its figures; a dash stands where the paper has none.
"""

S_BGNN = "Uncertainty-Aware Prediction for Graph Neural Networks"
GDC = "Bayesian Graph Neural Networks with Adaptive Connection Sampling"

Rows = dict[str, list[str | None]]


def _rows(text: str) -> Rows:
    lines = map(str.split, text.strip().splitlines())
    return {model: [None if cell == "-" else cell for cell in cells] for model, *cells in lines}


# Table 2. Cora, Citeseer, Pubmed.
CITATION_ACCURACY = _rows("""
    gcn         81.5      70.3      79.0
    gcn-drop    81.3±0.7  70.9±0.5  79.0±0.3
    s-gcn       81.5±1.0  71.2±0.6  79.0±0.2
    s-bgcn      81.2±1.0  71.0±0.6  79.0±0.2
    s-bgcn-t    82.2±0.6  71.3±0.6  79.2±0.4
    s-bgcn-t-k  82.0±0.6  71.0±0.6  79.3±0.3
    gat         83.0±0.7  72.5±0.7  79.0±0.3
    gat-drop    82.8±0.8  72.6±0.7  79.0±0.3
    s-gat       83.0±0.7  72.6±0.6  79.0±0.3
    s-bgat      82.9±0.7  72.4±0.7  78.9±0.3
    s-bgat-t    83.7±0.6  73.2±0.5  79.1±0.2
    s-bgat-t-k  83.8±0.7  73.0±0.7  79.1±0.2
""")
# Table 2. Coauthor Physics, Amazon Computers, Amazon Photo. `gat` is the row GAT*.
DENSE_ACCURACY = _rows("""
    gcn         93.0±0.8  79.7±1.3   91.6±1.2
    gcn-drop    93.0±0.7  79.6±1.2   91.3±1.0
    s-gcn       93.1±0.8  78.9±1.6   90.4±1.4
    s-bgcn      93.1±0.7  78.3±1.6   90.2±1.6
    s-bgcn-t    93.2±0.8  84.1±1.3   92.3±1.2
    s-bgcn-t-k  93.0±0.8  84.0±1.2   92.0±1.3
    gat         92.5±0.9  78.0±19.0  85.7±20.3
""")

# Tables 3 and 8, which agree in the rows that they share.
ERROR_MEASURES = ("vacuity", "dissonance", "aleatoric", "epistemic", "entropy")
ERROR_AUPR = {
    "cora": _rows("""
        s-bgcn-t-k  90.4  95.4  92.6  88.0  93.4
        s-bgcn-t    89.5  94.4  91.9  85.3  92.2
        s-bgcn      89.4  94.3  91.6  85.3  92.0
        s-gcn       89.4  94.4  -     -     -
        gcn-drop    -     -     92.7  90.0  93.6
        gcn         -     -     -     -     94.1
    """),
    "citeseer": _rows("""
        s-bgcn-t-k  79.8  85.6  82.2  75.2  83.5
        s-bgcn-t    80.0  85.6  82.4  76.6  83.6
        s-bgcn      79.7  85.2  82.2  76.2  83.2
        s-gcn       79.8  85.3  -     -     -
        gcn-drop    -     -     82.3  77.8  83.7
        gcn         -     -     -     -     83.2
    """),
    "pubmed": _rows("""
        s-bgcn-t-k  85.6  90.9  88.9  86.0  89.3
        s-bgcn-t    84.8  90.2  88.8  85.1  89.3
        s-bgcn      84.4  90.1  88.5  85.1  89.0
        s-gcn       84.6  90.2  -     -     -
        gcn-drop    -     -     88.6  85.6  89.0
        gcn         -     -     -     -     89.2
    """),
}

# Tables 4 and 9, likewise: the AUROC of each measure, then its AUPR.
OOD_MEASURES = ("vacuity", "dissonance", "aleatoric", "epistemic", "differential_entropy", "entropy")
OOD = {
    "cora": _rows("""
        s-bgcn-t-k  87.6  75.5  85.5  70.8  85.1  84.8    78.4  49.0  75.3  44.5  73.8  73.1
        s-bgcn-t    84.5  81.2  83.5  71.8  84.1  83.5    74.4  53.4  75.8  46.8  70.8  71.7
        s-bgcn      84.1  81.4  83.3  71.9  84.0  83.3    74.1  53.8  75.4  47.0  70.3  71.6
        s-gcn       84.2  81.2  -     -     83.9  -       74.2  53.9  -     -     70.6  -
        gcn-drop    -     -     81.9  70.5  -     80.9    -     -     69.7  44.2  -     67.2
        gcn         -     -     -     -     -     80.7    -     -     -     -     -     66.9
    """),
    "citeseer": _rows("""
        s-bgcn-t-k  84.8  55.2  78.4  55.1  79.1  74.0    86.8  54.1  80.8  55.8  81.3  74.0
        s-bgcn-t    78.6  59.6  73.9  56.1  75.1  69.3    79.8  57.4  76.4  57.8  78.3  69.3
        s-bgcn      78.5  59.7  73.2  56.5  75.4  69.1    79.6  57.8  76.0  57.9  78.1  69.0
        s-gcn       78.6  60.0  -     -     75.7  -       79.9  57.8  -     -     78.4  -
        gcn-drop    -     -     72.3  61.4  -     70.6    -     -     73.5  60.8  -     70.0
        gcn         -     -     -     -     -     70.8    -     -     -     -     -     70.2
    """),
    "pubmed": _rows("""
        s-bgcn-t-k  74.6  67.9  71.8  59.2  69.7  72.2    69.6  52.9  63.6  44.0  64.8  56.5
        s-bgcn-t    71.8  68.6  70.0  60.1  68.0  70.8    65.7  53.9  61.8  46.0  62.9  55.1
        s-bgcn      71.9  68.3  70.2  60.01 68.2  70.5    65.9  53.6  61.9  46.4  62.6  55.0
        s-gcn       71.7  68.8  -     -     68.8  -       65.8  53.9  -     -     63.0  -
        gcn-drop    -     -     68.7  60.8  -     66.7    -     -     59.7  46.7  -     54.8
        gcn         -     -     -     -     -     68.3    -     -     -     -     -     55.3
    """),
}

# The slides' first table. Cora at 2 and 4 layers, then Citeseer.
GDC_ACCURACY = _rows("""
    gcn-do     80.98  78.24  70.44  64.38
    gcn-de     78.36  73.40  70.52  57.14
    gcn-do-de  80.58  79.20  70.74  64.84
    gcn-bbde   81.58  80.42  71.46  68.58
    gcn-bbgdc  81.80  82.20  71.72  70.00
""")
# Their second. Cora and Citeseer, at 4 layers. The middle row is damaged in our copy: see the table's note.
ARM_ACCURACY = _rows("""
    gcn-bde-arm    79.95  67.90
    gcn-bbde-arm   -      69.43
    gcn-bbgdc-arm  82.40  70.25
""")
# Read from their plot of accuracy on Cora.
DEPTHS = (2, 3, 4, 5, 6, 8, 16)
DEPTH_ACCURACY = _rows("""
    gcn-do     81.0  79.9  78.5  79.0  74.7  69.5  64.9
    gcn-bbgdc  81.8  82.0  82.2  81.3  80.5  78.1  73.8
""")
