"""What the rest of pacjax uses of `properties` beyond its public names. It may change."""

from pacjax.properties._conditions import (
    Form,
    Inequality,
    Ranges,
    Variable,
    check_entries,
    conjoin,
    contradiction,
    dense,
    dense_size,
    disjoin,
    nearest,
    swap_error,
)
from pacjax.properties._model import (
    JOINING,
    Interface,
    Tensor,
    check_classifier,
    check_declared,
    in_general,
    interface_of,
)
