"""Branch and bound over input boxes, into those that are safe, unsafe and undecided."""
