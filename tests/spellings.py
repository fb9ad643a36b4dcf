"""Functions of a (3, 4) array as people write them, and the rules that each should be read as."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

KEY, SHAPE = jax.random.key(0), (3, 4)
CAUSAL = np.tri(3, 4, dtype=bool)


def linen(module, shape=SHAPE, **options):
    likes = jax.eval_shape(module.init, KEY, np.zeros(shape))
    rng = np.random.default_rng(0)
    weights = jax.tree.map(lambda like: rng.normal(size=like.shape), likes)
    return lambda x: module.apply(weights, x.reshape(shape), **options)


def exported_layer_norm(x):
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred / jnp.sqrt((centred**2.0).mean(axis=-1, keepdims=True) + 1e-5)


def equinox_attention(x):
    return eqx.nn.MultiheadAttention(2, 4, key=KEY)(x, x, x, mask=CAUSAL[:, :3])


NORMALISED = {"norm", "power", "normalised"}
SOFTMAX = {"logsumexp", "probability"}
ATTENTION = SOFTMAX | {"product", "weighted_mean"}
WHERE = {"above", "where"}
SPELLINGS = {
    "quotient": (lambda x: x / (x[::-1] - 5), {"reciprocal", "product"}),
    "soft_sign": (lambda x: x / (abs(x) + 1), {"abs", "power", "product"}),
    "negative_powers": (
        lambda x: (x - 5) ** -3 + (x + 5) ** -2.0,
        {"reciprocal", "square", "product"},
    ),
    "roots": (lambda x: jnp.sqrt(x + 5) - lax.rsqrt(x + 4) + (x + 5) ** 1.3, {"power"}),
    "cube": (lambda x: jax.nn.relu(x) ** 3, {"max", "power"}),
    "logarithms": (lambda x: jnp.log(x + 5) - jnp.log1p(x / 5), {"log", "log1p"}),  # noqa: TID251
    "waves": (lambda x: jnp.cos(3 * x) + jnp.arctan(x) - jnp.expm1(x), {"cos", "atan", "expm1"}),
    "rounded": (
        lambda x: jnp.floor(x) + jnp.ceil(3 * x) + jnp.round(x),
        {"floor", "ceil", "round"},
    ),
    "sign": (jnp.sign, {"sign"}),
    "trunc": (jnp.trunc, WHERE | {"floor", "ceil"}),
    "where": (lambda x: jnp.where(x >= x[::-1] / 2, x - 1, 2.0), WHERE),
    "logic": (
        lambda x: jnp.where((x > 0) & ~(x >= 1) | (x == -1), 1, 0) * 2.0,
        WHERE | {"product"},
    ),
    "any": (lambda x: (x < 0).T[1:].any(axis=0) * 1.0, {"above", "reduce_max", "max"}),
    "mask": (lambda x: x * (0.5 < x), {"above", "product"}),  # noqa: SIM300
    "guarded": (lambda x: jnp.where(x > -9, x, jnp.log(-9 - x)), WHERE | {"log"}),
    "never_infinite": (lambda x: jnp.where(x > 9, jnp.inf, x), WHERE | {"limited"}),
    "constant_mask": (lambda x: jnp.where(CAUSAL, x, -x[::-1]), set()),
    "nothing_chosen": (lambda x: jnp.sin(jnp.where(False, x, 1.0)) + x**0.0, {"sin"}),
    "elu": (jax.nn.elu, {"elu"}),
    "elu_by_hand": (lambda x: jnp.where(x < 0, 0.3 * (jnp.exp(x) - 1), x), {"elu"}),
    "exported_elu": (lambda x: jnp.maximum(x, 0) + 1.5 * (jnp.exp(jnp.minimum(x, 0)) - 1), {"elu"}),
    "exported_hard_swish": (lambda x: x * jnp.clip(x / 6 + 0.5, 0, 1), {"hard_swish"}),
    "selu": (jax.nn.selu, {"elu"}),
    "celu": (lambda x: jax.nn.celu(x, 0.7) + jax.nn.celu(x), {"elu"}),
    "softplus": (lambda x: jax.nn.softplus(x) + jax.nn.log_sigmoid(x), {"softplus"}),
    "logaddexp": (lambda x: jnp.logaddexp(x, x[::-1]), {"softplus"}),
    "mish": (jax.nn.mish, {"mish"}),
    "hard_swish": (lambda x: jax.nn.hard_swish(5 * x), {"hard_swish"}),
    "norm": (lambda x: jnp.linalg.norm(x, axis=0) + jnp.linalg.norm(x), {"norm"}),
    "p_norm": (lambda x: jnp.linalg.norm(x, 3, axis=1), {"abs", "power"}),
    "std": (lambda x: x.std(axis=1, ddof=1), {"norm"}),
    "unit": (lambda x: x / jnp.linalg.norm(x, axis=0, keepdims=True), NORMALISED),
    "standardize": (lambda x: jax.nn.standardize(x, axis=0), NORMALISED),
    "exported_layer_norm": (exported_layer_norm, NORMALISED),
    "linen_layer_norm": (linen(nn.LayerNorm()), NORMALISED),
    "linen_two_passes": (linen(nn.LayerNorm(use_fast_variance=False)), NORMALISED),
    "linen_rms_norm": (linen(nn.RMSNorm()), NORMALISED),
    "linen_group_norm": (linen(nn.GroupNorm(2), (1, 3, 4)), NORMALISED),
    "linen_instance_norm": (linen(nn.InstanceNorm(), (1, 3, 4)), NORMALISED),
    "equinox_layer_norm": (jax.vmap(eqx.nn.LayerNorm(4)), NORMALISED),
    "equinox_rms_norm": (eqx.nn.RMSNorm(SHAPE), NORMALISED),
    "equinox_group_norm": (lambda x: eqx.nn.GroupNorm(2, 4)(x.T), NORMALISED),
    # These only look like a normalisation or a softmax.
    "other_rows": (
        lambda x: x[:, :3] / jnp.linalg.norm(x[:, :3], axis=1)[None],
        {"norm", "power", "product"},
    ),
    "other_mean": (
        lambda x: (x - x.mean(axis=0, keepdims=True)) / x.std(axis=1, keepdims=True),
        {"norm", "power", "product"},
    ),
    "other_sums": (
        lambda x: (e := jnp.exp(x[:, :3])) / e.sum(axis=1)[None],
        {"exp", "power", "product"},
    ),
    "other_weights": (lambda x: jax.nn.softmax(x, axis=0) @ x.T, SOFTMAX | {"product"}),
    "softmax": (lambda x: jax.nn.softmax(x, axis=0), SOFTMAX),
    "softmax_of_one": (lambda x: jax.nn.softmax(x[..., None]), SOFTMAX),
    "padded_softmax": (
        lambda x: jax.nn.softmax(jnp.where(np.tri(3, 4, -1, bool), x, np.finfo(float).min)),
        SOFTMAX | {"limited"},
    ),
    "added_mask": (
        lambda x: jax.nn.softmax(x + np.where(CAUSAL, 0, -np.inf)),
        SOFTMAX | {"limited"},
    ),
    "log_softmax": (jax.nn.log_softmax, {"logsumexp", "log_probability"}),
    "logsumexp": (lambda x: jax.nn.logsumexp(x, axis=0) + jax.nn.logsumexp(x), {"logsumexp"}),
    "exported_attention": (
        lambda x: jnp.where(jnp.isnan(p := jax.nn.softmax(x @ x.T)), 0, p) @ x,
        ATTENTION,
    ),
    "imputed": (lambda x: jnp.where(jnp.isnan(x), 3.0, x), set()),
    "linen_attention": (linen(nn.MultiHeadDotProductAttention(2)), ATTENTION),
    "equinox_attention": (equinox_attention, ATTENTION | {"limited"}),
    "dot_product_attention": (
        lambda x: jax.nn.dot_product_attention(*[x.reshape(3, 2, 2)] * 3, is_causal=True),
        ATTENTION | {"limited"},
    ),
}
