"""The table of commands, and of the kinds of certificate that they make.

It holds only text, so that listing the commands does not wait for JAX. A row is a summary, and then
the modules whose `KIND` the command makes. If there is a module `pacjax.cli._NAME`, the command is
the function of its own name there. Otherwise it follows from those kinds.
"""

QUESTIONS: dict[str, dict[str, tuple[str, ...]]] = {
    "How often is my model wrong?": {
        "certify": (
            "With a labelled sample: bound the error rate of a model or its predictions.",
            "pacjax.certificates._error_rate",
            "pacjax.certificates._from_predictions",
            "pacjax.certificates._metrics",
        ),
        "stratify": (
            "With unlabelled rows: pick the few to label that bound it best.",
            "pacjax.certificates._stratified",
            "pacjax.certificates._metrics",
        ),
        "robust": (
            "If inputs may be changed a little: bound how often that can make it wrong.",
            "pacjax.certificates._robust",
        ),
        "compare": (
            "Before replacing a model: bound how much worse the new one is.",
            "pacjax.certificates._comparison",
            "pacjax.certificates._metrics",
        ),
    },
    "Can it break a property, and how likely is that?": {
        "verify": (
            "For a yes or no: prove a VNN-LIB property, or find an input that breaks it.",
            "pacjax.certificates._verdict",
        ),
        "quantify": (
            "If you know the inputs' distribution: bound how often it is broken.",
            "pacjax.certificates._quantify",
        ),
    },
    "How much noise or compression can it bear?": {
        "noise": (
            "For a random sample: the noise and compression that change few decisions.",
            "pacjax.certificates._noise",
        ),
        "tolerance": (
            "For a few chosen inputs: the noise at which each fails once in a billion.",
            "pacjax.certificates._tolerance",
        ),
    },
    "Can I trust this certificate, or this bound?": {
        "check": ("When handed a certificate: verify it again, and recompute its bound.",),
        "audit": ("To judge a formula: compute exactly how often it is below the true risk.",),
        "tables": ("To study the paper: print its tables beside what its formulas give.",),
    },
    "What will a test need, or show?": {
        "plan": ("Before you have data: estimate the labels that a target needs.",),
        "bound": ("If you have only the counts: evaluate one bound.",),
        "sweep": ("For many settings at once: evaluate a bound or your own function on a grid.",),
    },
    "Where do I start?": {
        "demo": ("To see it work: train a network, and certify its robustness from few labels.",),
    },
}


def modules_by_command() -> dict[str, tuple[str, ...]]:
    return {name: row[1:] for rows in QUESTIONS.values() for name, row in rows.items()}
