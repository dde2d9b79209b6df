"""The papers' tables, measured again. Private: `graphuq reproduce` is its interface."""
