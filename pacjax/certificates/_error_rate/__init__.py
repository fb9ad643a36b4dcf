"""Bounds on an error rate: the `plain`, `labelled` and `screened` protocols."""
