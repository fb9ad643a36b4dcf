"""Branch and bound: over boxes of inputs, and over neurons.

`frontier` has the one loop, and `cutting` the step that it takes on a box. A `Partition` is the
frontier that measures the failures, and `OpenBoxes` the one that only asks whether there are any.
`Subproblems` is the frontier of split neurons, which a `NeuronSearch` grows into `lemmas`.
"""

from pacjax._branching.cutting import Step
from pacjax._branching.descent import Descent, run_with_smooth_slopes
from pacjax._branching.exhaustion import OpenBoxes, unrefuted_clauses
from pacjax._branching.lemmas import Lemma, refuted_by
from pacjax._branching.neurons import NeuronSearch
from pacjax._branching.outputs import prepend_function
from pacjax._branching.partition import Masses, Partition, Tree
from pacjax._branching.problem import (
    Constraints,
    Problem,
    check_held,
    partly_held,
    roots_of,
    uniform_over,
)
from pacjax._branching.sampling import PointVerifier, draws_per_batch, running_counts
from pacjax._branching.search import proves_shares, replay, rounds, unproved_steps
