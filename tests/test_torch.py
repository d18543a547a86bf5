import pytest

from gpulin.losses import LOSSES

torch = pytest.importorskip("torch")
from gpulin.torch import linear_loss  # noqa: E402

COST = [[0, 1, 2], [3, 0, 1], [1, 4, 0]]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def layer(request):
    if request.param == "cuda":
        request.getfixturevalue("gpu")
        if not torch.cuda.is_available():
            pytest.skip("this PyTorch has no CUDA")
    torch.manual_seed(0)
    X, W, b = (
        torch.randn(shape, dtype=torch.float64, device=request.param, requires_grad=True)
        for shape in [(7, 4), (3, 4), (3,)]
    )
    return X, W, b, torch.arange(7, device=request.param) % 3


@pytest.mark.parametrize(("loss", "cost"), [*((loss, None) for loss in LOSSES), ("hinge", COST)])
def test_gradcheck_in_several_chunks(loss, cost, layer, monkeypatch):
    monkeypatch.setattr("gpulin.torch.CHUNK_ENTRIES", 21)
    *parameters, y = layer
    weights = torch.arange(7.0) / 2
    assert torch.autograd.gradcheck(
        lambda *parameters: 3 * linear_loss(*parameters, y, loss, weights, cost), parameters
    )


def test_gradcheck_of_one_row_for_two_classes_without_intercept(layer):
    X, W, _, y = layer
    assert torch.autograd.gradcheck(
        lambda X, W: linear_loss(X, W[:1], None, y % 2, "ova_logistic"), (X, W)
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_narrow_X_under_autocast_matches_cross_entropy(dtype, layer):
    X, W, b, y = layer
    X, W, b = X.to(dtype), W.float(), b.float()
    with torch.autocast(X.device.type, torch.bfloat16):
        found = linear_loss(X, W, b, y)
        gradients = torch.autograd.grad(found, (X, W, b))
    expected = torch.nn.functional.cross_entropy(X.float() @ W.T + b, y, reduction="sum")
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(gradients, torch.autograd.grad(expected, (X, W, b)))


def test_X_is_neither_kept_nor_differentiated_unless_it_needs_it(layer, monkeypatch):
    monkeypatch.delattr("gpulin.torch.score_loss_and_grad")
    X, W, b, y = layer
    value = linear_loss(X.detach(), W, b, y)
    assert [saved.shape for saved in value.grad_fn.saved_tensors] == [W.shape, b.shape]
    value.backward()
    assert W.grad.any() and X.grad is None


def test_bad_input_is_refused(layer):
    X, W, b, y = layer
    with pytest.raises(ValueError, match="no gradient for sample_weight"):
        linear_loss(X, W, b, y, sample_weight=X[:, 0].abs())
    with pytest.raises(ValueError, match="y is out of range"):
        linear_loss(X, W, b, y + 1)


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
