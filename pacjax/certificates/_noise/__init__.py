"""Bounds on how often noise or compression changes a decision."""
