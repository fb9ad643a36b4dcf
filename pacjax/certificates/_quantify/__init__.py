"""Intervals for the probability of a failure, under a known distribution."""
