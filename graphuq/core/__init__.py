"""Utilities that know no graph."""
