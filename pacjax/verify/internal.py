"""What the rest of pacjax uses of `verify` beyond its public names. It may change."""

from pacjax.verify._constraints import HalfSpaces, compare, forward_error, half_spaces, proved_above
from pacjax.verify._exact import Claims, proved_exactly
from pacjax.verify._graph import Node, Operand, Precision
from pacjax.verify._inputs import (
    check_domain,
    check_labels,
    check_method,
    check_radius,
    check_size,
    class_count,
    count_scores,
    cube,
    is_label,
    prepare,
    prepare_classifier,
)
from pacjax.verify._ops.affine import uncertain_p
from pacjax.verify._ops.softmax import log_softmax_p, sum_error
from pacjax.verify._polytope.faces import Placement, Unsafe
from pacjax.verify._polytope.laws import NOTHING, Kind, Law
from pacjax.verify._polytope.sampling import Outside, can_sample
from pacjax.verify._polytope.search import (
    Goal,
    best_z,
    largest_multiple,
    log_mass,
    tune_placement,
)
from pacjax.verify._queries import competing_classes, score_margin
from pacjax.verify._refinement import is_large, methods_at_points, multiplications, refinements
from pacjax.verify._refinement.condensed import Condenser, Forms, System, has_kinks
