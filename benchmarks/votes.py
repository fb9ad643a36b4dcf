"""Certificates of learned votes on scikit-learn's data, and the gaps of the betting bounds."""

import jax
import numpy as np
from sklearn import datasets
from sklearn.ensemble import ExtraTreesClassifier

from common import report, sized
from pacjax import bounds, votes

DELTA, VOTERS, SIGMA = 0.05, 100, 0.05


def learned_votes(x: np.ndarray, y: np.ndarray) -> dict:
    """Half of the rows set the scaling and grow the trees. The rest weigh and certify them."""
    rng = np.random.default_rng(0)
    design, sample = np.array_split(rng.permutation(len(y)), 2)
    span = np.ptp(x[design], axis=0)
    x = (x - x[design].min(axis=0)) / np.where(span > 0, span, 1)
    forest = ExtraTreesClassifier(VOTERS, max_features=0.5, random_state=0)
    trees = forest.fit(x[design], y[design]).estimators_

    def cast(inputs: np.ndarray) -> jax.Array:
        predictions = np.stack([tree.predict(inputs) for tree in trees], axis=1)
        return votes.class_ballots(predictions, forest.n_classes_)

    ballots, labels = cast(x[sample]), y[sample]
    noisy = cast(x[sample] + SIGMA * rng.normal(size=x[sample].shape))

    def summary(found: votes.VoteCertificate) -> dict[str, float]:
        row = {
            "risk_upper": found.risk_upper,
            "flip_rate_upper": found.flip_rate_upper,
            "divergence": found.divergence,
            "vote_risk_on_sample": found.statistics.vote_risk,
        }
        return {name: float(value) for name, value in row.items() if value is not None}

    results: dict = {"n": len(sample)}
    for method in ("gibbs", "tandem", "c"):
        uniform = votes.certify(np.ones(VOTERS), ballots, labels, DELTA, method=method)
        results[method] = summary(votes.learn(ballots, labels, DELTA, method=method))
        results[method]["risk_upper_with_uniform_weights"] = float(uniform.risk_upper)
    for weight in (0, 1):
        found = votes.learn(ballots, labels, DELTA, noisy_ballots=noisy, invariance=weight)
        results[f"tandem, invariance {weight}"] = summary(found)
    return results


def gaps(samples: int = sized(1000, 100), n: int = 1000) -> dict:
    """Each bound less the sample's mean, over samples of uniform losses."""
    losses = np.random.default_rng(0).random((samples, n))
    limits = {
        "betting": bounds.betting(losses, DELTA),
        "anytime_betting": jax.lax.map(lambda row: bounds.anytime_betting(row, DELTA), losses),
        "kl": bounds.kl(losses.mean(axis=1), n, DELTA),
    }
    return {
        name: {
            "mean_gap": float(np.mean(limit - losses.mean(axis=1))),
            "largest_gap": float(np.max(limit - losses.mean(axis=1))),
            "share_under_true_mean": float(np.mean(np.asarray(limit) < 0.5)),
        }
        for name, limit in limits.items()
    }


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    data = {"digits": datasets.load_digits, "breast_cancer": datasets.load_breast_cancer}
    data = dict([*data.items()][sized(0, 1) :])
    learned = {name: learned_votes(*load(return_X_y=True)) for name, load in data.items()}
    uniform = gaps()
    targets = {
        f"{name} certified under 0.5": row["tandem"]["risk_upper"] < 0.5
        for name, row in learned.items()
    }
    targets["betting gap at most 0.02"] = uniform["betting"]["largest_gap"] <= 0.02
    setting = {"delta": DELTA, "voters": VOTERS, "sigma": SIGMA}
    report({**setting, **learned, "uniform_losses": uniform}, targets)


if __name__ == "__main__":
    main()
