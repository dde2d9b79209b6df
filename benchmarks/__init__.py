"""graphuq beside its peers. Run `pytest benchmarks`; `cases.py` lists what is compared."""
