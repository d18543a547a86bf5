"""One set of properties, over every loss."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpulin import score_loss_and_grad
from gpulin.check import EVERY_LOSS as EVERY_CLASS
from gpulin.losses import LOSSES, Targets
from gpulin.losses.quadratic import CoupledQuadratic, SeparateQuadratic
from tests.training.oracles import EVERY_LOSS, row_losses


def case(name, K, order):
    random = np.random.default_rng(K)
    S, y = 2 * random.normal(size=(40, K)), random.integers(K, size=40)
    table = random.dirichlet(np.full(K, 0.5), 40)
    if "Proximal" in name:
        table -= np.eye(K)[y]
    table = np.asarray(table, order=order)
    return np.asarray(S, order=order), Targets(y, None, table, table, table)


def evaluated(loss, S, targets):
    slopes = S.copy(order="K")
    return loss.evaluate(slopes, targets), slopes


@pytest.mark.parametrize("K", [2, 5, 300])
@pytest.mark.parametrize("loss", EVERY_LOSS)
def test_values_are_the_definitions(device, loss, K):
    S, targets = case(loss, K, "C")
    values, _ = score_loss_and_grad(device.put(S), device.put(targets.y), loss=loss)
    assert_allclose(device.get(values), row_losses(loss, S, targets.y), rtol=1e-11, atol=1e-15)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("name", EVERY_CLASS)
def test_slopes_are_derivatives(name, order):
    loss, (S, targets) = EVERY_CLASS[name], case(name, 5, order)
    nudge = 1e-6 * np.random.default_rng(0).normal(size=S.shape)
    above, below = (evaluated(loss, S + sign * nudge, targets)[0] for sign in (1, -1))
    slopes = evaluated(loss, S, targets)[1]
    assert_allclose((above - below) / 2, (slopes * nudge).sum(axis=1), rtol=1e-5, atol=1e-13)


@pytest.mark.parametrize("name", [n for n, v in EVERY_CLASS.items() if v.smooth])
def test_curvature_is_the_derivative_of_the_slopes(name):
    loss, (S, targets) = EVERY_CLASS[name], case(name, 5, "C")
    nudge = 1e-6 * np.random.default_rng(0).normal(size=S.shape)
    above, below = (evaluated(loss, S + sign * nudge, targets)[1] for sign in (1, -1))
    q = loss.curvature(evaluated(loss, S, targets)[1], targets)
    quadratic = CoupledQuadratic() if loss.coupled else SeparateQuadratic()
    product = evaluated(quadratic, nudge, Targets(targets.y, curvature=q))[1]
    assert_allclose((above - below) / 2, product, rtol=1e-5, atol=1e-13)


PENALISED = [name for name, loss in LOSSES.items() if loss.penalised]


@pytest.mark.parametrize("name", PENALISED)
def test_slopes_moved_within_their_room_give_a_minorant_of_the_loss(name):
    loss, (S, targets) = LOSSES[name], case("Proximal", 5, "C")
    slopes = evaluated(loss if loss.smooth else loss.proximal(0.7), S, targets)[1]
    room = Targets(targets.y, curvature=loss.room(slopes.copy(), targets))
    quadratic = CoupledQuadratic() if loss.coupled else SeparateQuadratic()
    for seed in range(20):
        random = np.random.default_rng(seed)
        duals = slopes + evaluated(quadratic, random.uniform(-0.5, 0.5, S.shape), room)[1]
        other = S + seed / 5 * random.normal(size=S.shape)
        minorant = loss.dual_values(duals, targets) + (duals * other).sum(axis=1)
        assert (minorant <= row_losses(name, other, targets.y) + 1e-12).all()


@pytest.mark.parametrize("name", ["Softmax", "SoftLabelSoftmax", "OvaLogistic", "OvaSquaredHinge"])
def test_a_minorant_touches_a_smooth_loss(name):
    loss, (S, targets) = EVERY_CLASS[name], case(name, 5, "C")
    values, slopes = evaluated(loss, S, targets)
    assert_allclose(
        loss.dual_values(slopes, targets) + (slopes * S).sum(axis=1), values, atol=1e-12
    )


@pytest.mark.parametrize(
    ("loss", "slopes"),
    [("hinge", [1, -1, 0]), ("perceptron", [1, -1, 0]), ("ova_perceptron", [1, -1, 1])],
)
def test_a_tie_is_a_mistake_and_goes_to_the_first_class(device, loss, slopes):
    _, dS = score_loss_and_grad(device.put(np.zeros((1, 3))), [1], loss=loss)
    assert_array_equal(device.get(dS), [slopes])


def test_a_tiny_loss_keeps_its_digits(device):
    values, dS = score_loss_and_grad(device.put(np.float32([[0, 30, 0]])), [1])
    assert_allclose(device.get(values), 2 * np.exp(-30), rtol=1e-5)
    assert_allclose(device.get(dS), np.exp(-30) * np.array([[1, -2, 1]]), rtol=1e-5)


def test_curvature_keeps_its_digits_where_the_true_class_is_certain(device):
    q, u = np.float32([[1e-9, 1, 2e-9]]), np.float32([[0.3, 7.1, -2.2]])
    S = device.put(u.copy())
    device.backend.row_loss(
        CoupledQuadratic(), S, Targets(device.put(np.array([1])), curvature=device.put(q)), S
    )
    assert_allclose(device.get(S), [[-6.8e-9, 25.4e-9, -18.6e-9]], rtol=1e-5)
