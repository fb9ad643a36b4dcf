"""The table of commands, and of the kinds of certificate that they make.

It holds only text, so that listing the commands does not wait for JAX. A row is a summary, and then
the modules whose `KIND` the command makes. If there is a module `pacjax.cli._NAME`, the command is
the function of its own name there. Otherwise it follows from those kinds.
"""

QUESTIONS: dict[str, dict[str, tuple[str, ...]]] = {
    "How often is my model wrong?": {
        "certify": (
            "Bound its error rate, from an ONNX file or from its predictions.",
            "pacjax.certificates._error_rate",
            "pacjax.certificates._from_predictions",
            "pacjax.certificates._metrics",
        ),
        "stratify": (
            "Do so with fewer labels, by spending them where it is unsure.",
            "pacjax.certificates._stratified",
            "pacjax.certificates._metrics",
        ),
        "robust": (
            "Bound how often a small change can make it wrong, from few labels.",
            "pacjax.certificates._robust",
        ),
        "compare": (
            "Bound how much worse a new model is than an old one.",
            "pacjax.certificates._comparison",
            "pacjax.certificates._metrics",
        ),
    },
    "Can it break a property, and how likely is that?": {
        "verify": (
            "Prove a VNN-LIB property, or find an input that breaks it.",
            "pacjax.certificates._verdict",
        ),
        "quantify": ("Bound the probability that it is broken.", "pacjax.certificates._quantify"),
    },
    "How much noise or compression can it bear?": {
        "noise": (
            "Find the most noise and fewest bits at which decisions rarely change.",
            "pacjax.certificates._noise",
        ),
        "tolerance": (
            "Find the noise at which each input fails once in a billion.",
            "pacjax.certificates._tolerance",
        ),
    },
    "Can I trust this certificate, or this bound?": {
        "check": ("Verify a saved certificate again, and recompute its bound.",),
        "audit": ("Compute exactly how often each bound is below the true risk.",),
        "tables": ("Print Walker and Lomuscio's tables beside what their formulas give.",),
    },
    "What will a test need, or show?": {
        "plan": ("Work out the labels or the mass that a target needs.",),
        "bound": ("Evaluate one bound from numbers.",),
        "sweep": ("Evaluate a bound, a plan or your own JAX function over a grid.",),
    },
    "Where do I start?": {
        "demo": ("Train a network on real data, and certify its robustness from few labels.",),
    },
}


def modules_by_command() -> dict[str, tuple[str, ...]]:
    return {name: row[1:] for rows in QUESTIONS.values() for name, row in rows.items()}
