"""Branch and bound over input boxes, into those that are safe, unsafe and undecided.

`frontier` has the one loop, and `cutting` the step that it takes on a box. A `Partition` is the
frontier that measures the failures, and `OpenBoxes` the one that only asks whether there are any.
"""

from pacjax._branching.descent import Descent, run_with_smooth_slopes
from pacjax._branching.exhaustion import OpenBoxes, unrefuted_clauses
from pacjax._branching.partition import Masses, Partition, Tree
from pacjax._branching.problem import Problem, check_held, partly_held, roots_of, uniform_over
from pacjax._branching.sampling import PointVerifier, draws_per_batch, running_counts
from pacjax._branching.search import proves_shares, replay, rounds, unproved_steps
