import pytest

from gpulin import loss_and_grad, score_loss_and_grad
from gpulin.losses import LOSSES

torch = pytest.importorskip("torch")
from gpulin.torch import linear_loss  # noqa: E402

COST = [[0, 1, 2], [3, 0, 1], [1, 4, 0]]


@pytest.fixture
def layer(place):
    X, W, b = (
        torch.randn(shape, dtype=torch.float64, device=place, requires_grad=True)
        for shape in [(7, 4), (3, 4), (3,)]
    )
    return X, W, b, torch.arange(7, device=place) % 3


@pytest.mark.parametrize(("loss", "cost"), [*((loss, None) for loss in LOSSES), ("hinge", COST)])
@pytest.mark.parametrize("reduction", ["sum", "mean", "none"])
def test_gradcheck(loss, cost, reduction, layer):
    *parameters, y = layer
    weights = torch.arange(7.0) / 2
    options = {"reduction": reduction, "ignore_index": 1}
    assert torch.autograd.gradcheck(
        lambda *parameters: -3 * linear_loss(*parameters, y, loss, weights, cost, **options),
        parameters,
        fast_mode=True,
    )


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("K", [40, 300])
def test_sequences_with_ignored_rows_match_loss_and_grad(loss, K, place):
    X, W = torch.randn(4, 200, 5, dtype=torch.float64), torch.randn(K, 5, dtype=torch.float64)
    y, weights = torch.randint(-1, K, (4, 200)), torch.rand(4, 200)
    kept = y >= 0
    value, dW, _ = loss_and_grad(X[kept], y[kept], W, loss=loss, sample_weight=weights[kept])
    dX = torch.zeros_like(X)
    slopes = torch.tensor(score_loss_and_grad(X[kept] @ W.T, y[kept], loss=loss)[1])
    dX[kept] = slopes @ W * weights[kept, None]

    layer = [A.to(place).requires_grad_() for A in (X, W)]
    found = linear_loss(*layer, None, y, loss, weights, reduction="mean", ignore_index=-1)
    found = found * weights[kept].double().sum()
    for ours, right in zip(
        (found, *torch.autograd.grad(found, layer)), (value, dX, dW), strict=True
    ):
        torch.testing.assert_close(ours.cpu(), torch.as_tensor(right))


def test_a_hinge_with_costs_compiles(layer):
    def call(X, W, b, y):
        return linear_loss(X, W, b, y, "hinge", cost=COST, reduction="mean")

    torch.compiler.reset()
    found, right = torch.compile(call, fullgraph=True, backend="aot_eager")(*layer), call(*layer)
    torch.testing.assert_close(found, right)
    torch.testing.assert_close(*(torch.autograd.grad(v, layer[:3]) for v in (found, right)))


def test_gradcheck_of_one_row_for_two_classes_without_intercept(layer):
    X, W, _, y = layer
    assert torch.autograd.gradcheck(
        lambda X, W: linear_loss(X, W[:1], None, y % 2, "ova_logistic"), (X, W)
    )


@pytest.mark.parametrize("place", ["cpu"], indirect=True)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_autocast_takes_no_precision_on_the_cpu(dtype, layer):
    X, W, b, y = layer
    X, W, b = X.to(dtype), W.float(), b.float()
    with torch.autocast(X.device.type, torch.bfloat16):
        found = linear_loss(X, W, b, y)
        gradients = torch.autograd.grad(found, (X, W, b))
    expected = torch.nn.functional.cross_entropy(X.float() @ W.T + b, y, reduction="sum")
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(gradients, torch.autograd.grad(expected, (X, W, b)))


@pytest.mark.parametrize("place", ["cpu"], indirect=True)
def test_bad_input_is_refused(layer):
    X, W, b, y = layer
    with pytest.raises(ValueError, match="no gradient for sample_weight"):
        linear_loss(X, W, b, y, sample_weight=X[:, 0].abs())
    with pytest.raises(ValueError, match="y is out of range"):
        linear_loss(X, W, b, y + 1)
    with pytest.raises(ValueError, match="sample_weight is negative in row 0"):
        linear_loss(X, W, b, y, sample_weight=y - 1)
    with pytest.raises(ValueError, match="need softmax, not 'hinge'"):
        linear_loss(X, W, b, y, "hinge", label_smoothing=0.1)


@pytest.mark.parametrize("penalised", range(3))
@pytest.mark.parametrize("variable", range(3))
def test_a_gradient_penalty_is_an_error(layer, penalised, variable):
    value = linear_loss(*layer)
    (gradient,) = torch.autograd.grad(value, layer[penalised], create_graph=True)
    torch.testing.assert_close(
        gradient, torch.autograd.grad(linear_loss(*layer), layer[penalised])[0]
    )
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(value + gradient.square().sum(), layer[variable])


def test_the_loss_can_be_scaled_in_place(layer):
    value, W = linear_loss(*layer), layer[1]
    value /= 7
    expected = torch.autograd.grad(linear_loss(*layer), W)[0] / 7
    torch.testing.assert_close(torch.autograd.grad(value, W)[0], expected)
