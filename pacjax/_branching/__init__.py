"""Branch and bound over input boxes, into those that are safe, unsafe and undecided."""

from pacjax._branching.descent import Descent
from pacjax._branching.exhaustion import OpenBoxes, unrefuted
from pacjax._branching.partition import Masses, Partition, Tree
from pacjax._branching.problem import Problem, check_held, partly_held, roots_of, uniform_over
from pacjax._branching.sampling import PointVerifier, draws_per_batch, running_counts
from pacjax._branching.search import proves_shares, replayed, rounds, unproved_steps
