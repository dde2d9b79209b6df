"""Judging a fitted model: its figures, and the report."""
