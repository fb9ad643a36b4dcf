import jax
import numpy as np
import pytest

from networks import mlp, random_layers
from pacjax import verify

CENTRE, WIDTHS = np.array([0.3, 0.9, 0.5, 0.1]), np.array([0.1, 0.3, 0, 0.2])
MODEL = mlp(random_layers(0))


@pytest.mark.parametrize("method", ["ibp", "crown"])
def test_a_linear_model_over_a_ball_is_exact(method):
    ((weights, bias),) = layers = random_layers(0, (4, 3))
    found = verify.ball_bounds(mlp(layers), CENTRE, 0.7, method=method)
    middle, reach = weights @ CENTRE + bias, 0.7 * np.linalg.norm(weights, axis=1)
    np.testing.assert_allclose(found, (middle - reach, middle + reach), atol=1e-14)


def test_a_width_for_each_feature_clipped_to_the_domain():
    lower, upper = (CENTRE - WIDTHS).clip(0, 1), (CENTRE + WIDTHS).clip(0, 1)
    found = verify.ball_margin(MODEL, CENTRE, WIDTHS, 1, norm=np.inf, domain=(0, 1))
    assert found == verify.margin(MODEL, lower, upper, 1)


@pytest.mark.slow
def test_gradients_in_the_radius_the_centre_and_the_weights():
    def margin(layers, centre, radius):
        return verify.ball_margin(mlp(layers), centre, radius, 1, domain=(0, 1))

    point, direction = (random_layers(0), CENTRE, 0.25), (random_layers(1), WIDTHS, 0.7)
    slope = jax.tree.map(np.vdot, jax.jit(jax.grad(margin, (0, 1, 2)))(*point), direction)
    ahead, behind = (
        margin(*jax.tree.map(lambda x, d, h=h: x + h * d, point, direction)) for h in (1e-6, -1e-6)
    )
    np.testing.assert_allclose(sum(jax.tree.leaves(slope)), (ahead - behind) / 2e-6, rtol=1e-7)


def test_the_radius_of_a_box_with_widths_on_a_linear_model():
    ((weights, bias),) = layers = random_layers(0, (4, 2))
    lead = np.diff(weights @ CENTRE + bias)[0]
    slopes = abs(weights[1] - weights[0])

    def radius(widths):
        return verify.radius(mlp(layers), CENTRE, int(lead > 0), max_radius=99, widths=widths)

    found, gradient = jax.value_and_grad(radius)(WIDTHS + 0.1)
    np.testing.assert_allclose(found, abs(lead) / (slopes @ (WIDTHS + 0.1)), rtol=1e-12)
    np.testing.assert_allclose(gradient, -(found**2) * slopes / abs(lead), rtol=1e-10)


def test_bad_values_raise_when_concrete_and_are_nan_when_traced():
    for centre, radius, message in [
        (CENTRE, -1e-30, "radius must be at least 0"),
        (CENTRE, np.inf, "radius must be finite"),
        (CENTRE + 0.15, 0.5, "centre must lie in the domain"),
    ]:
        with pytest.raises(ValueError, match=message):
            verify.ball_margin(MODEL, centre, radius, 0, domain=(0, 1))
        traced = jax.vmap(lambda *ball: verify.ball_margin(MODEL, *ball, 0, domain=(0, 1)))
        assert np.isnan(traced(centre[None], np.array([radius])))
    with pytest.raises(ValueError, match="radius must be one number, but has shape"):
        verify.ball_bounds(MODEL, CENTRE, WIDTHS)
    with pytest.raises(ValueError, match="norm must be 2 or inf"):
        verify.ball_bounds(MODEL, CENTRE, 1, norm=1)
    with pytest.raises(ValueError, match="widths need norm=inf"):
        verify.radius(MODEL, CENTRE, 0, max_radius=1, norm=2, widths=WIDTHS)
