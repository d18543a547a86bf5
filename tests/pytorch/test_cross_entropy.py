from functools import partial
from itertools import product

import pytest

from gpulin.backends.reference import BOUNDS

torch = pytest.importorskip("torch")
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.nn import functional  # noqa: E402

from gpulin.torch import linear_cross_entropy  # noqa: E402

REDUCTIONS = ["mean", "sum", "none"]
OPTIONS = list(product(REDUCTIONS, [False, True], [0.0, 0.2], ["plain", "ignored", "soft"]))


def theirs(X, W, y, linear_bias=None, ignore_index=None, **options):
    logits = functional.linear(X, W, linear_bias)
    if X.ndim > 2:
        logits, y = logits.movedim(-1, 1), y.movedim(-1, 1) if y.ndim == X.ndim else y
    ignored = -100 if ignore_index is None else ignore_index
    return functional.cross_entropy(logits, y, ignore_index=ignored, **options)


def layer_of(rows, d, K, place="cpu", dtype=torch.float32, targets="plain"):
    X, W, b = torch.randn(*rows, d), torch.randn(K, d) / d**0.5, torch.randn(K)
    y = torch.rand(*rows, K).to(dtype) if targets == "soft" else torch.randint(K, rows)
    if targets == "ignored":
        y.view(-1)[::3] = -100
    return *(A.to(place, dtype).requires_grad_() for A in (X, W, b)), y.to(place)


def results(function, X, W, b, y, wanted=(0, 1, 2), **options):
    """The value and gradients, under a later layer whose own gradient has both signs."""
    layer = [A.detach().requires_grad_(k in wanted) for k, A in enumerate((X, W, b))]
    value = function(*layer[:2], y, linear_bias=layer[2], **options)
    upstream = torch.arange(value.numel(), device=X.device).reshape(value.shape) % 5 - 1.5
    return value, *torch.autograd.grad((value * upstream).sum(), [layer[k] for k in wanted])


def assert_matches(X, W, b, y, function=linear_cross_entropy, **options):
    def wide(A):
        return A.double() if torch.is_tensor(A) and A.is_floating_point() else A

    found = results(function, X, W, b, y, **options)
    exact = results(theirs, *map(wide, (X, W, b, y)), **{k: wide(v) for k, v in options.items()})
    for ours, right in zip(found, exact, strict=True):
        assert ours.dtype == X.dtype and ours.shape == right.shape
        assert (ours - right).norm() <= BOUNDS[str(X.dtype)[6:]] * right.norm()


def options_of(K, place, reduction, weighted, smoothing):
    weight = torch.rand(K, device=place) + 0.5 if weighted else None
    return {"reduction": reduction, "weight": weight, "label_smoothing": smoothing}


@pytest.mark.parametrize(("reduction", "weighted", "smoothing", "targets"), OPTIONS)
def test_every_combination_matches_pytorch(place, reduction, weighted, smoothing, targets):
    for dtype, K in ((torch.float64, 7), (torch.float32, 301), (torch.bfloat16, 301)):
        layer = layer_of((7, 13), 24, K, place, dtype, targets)
        assert_matches(*layer, **options_of(K, place, reduction, weighted, smoothing))


@pytest.mark.parametrize(("reduction", "weighted", "smoothing", "targets"), OPTIONS)
def test_every_combination_compiles(reduction, weighted, smoothing, targets):
    torch.compiler.reset()
    compiled = torch.compile(linear_cross_entropy, fullgraph=True, backend="aot_eager")
    options = options_of(7, "cpu", reduction, weighted, smoothing)
    assert_matches(*layer_of((3, 5), 6, 7, targets=targets), compiled, **options)


def test_a_trace_records_the_operator_and_not_its_labels():
    X, W, _, y = layer_of((9,), 3, 4)
    traced = make_fx(lambda X, W, y: linear_cross_entropy(X, W, y))(X, W, y)
    assert "gpulin.linear_loss" in traced.code
    torch.testing.assert_close(traced(X, W, 3 - y), theirs(X, W, 3 - y))


def test_a_network_compiles_with_changing_lengths_and_autocast():
    def step(head, X, W, y, linear_bias):
        with torch.autocast("cpu", torch.bfloat16):
            return head(X.tanh(), W, y, linear_bias=linear_bias, label_smoothing=0.1)

    torch.compiler.reset()
    compiled = torch.compile(partial(step, linear_cross_entropy), fullgraph=True, dynamic=True)
    for length in (5, 9):
        layer = layer_of((3, length), 6, 7, targets="ignored")
        exact = results(lambda X, *a, **k: theirs(X.tanh(), *a, **k, label_smoothing=0.1), *layer)
        torch.testing.assert_close(results(compiled, *layer), exact)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("targets", ["ignored", "soft"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_opcheck(reduction, targets, dtype):
    layer = layer_of((5,), 6, 7, dtype=dtype, targets=targets)
    rest = (None, torch.rand(7), None, "softmax", reduction, -100, 0.1)
    checks = torch.library.opcheck(
        torch.ops.gpulin.linear_loss, (*layer, *rest, [reduction != "none"] * 3)
    )
    upstream = torch.randn(5 if reduction == "none" else ())
    arguments = (upstream, *(A.detach() for A in layer), *rest, [True, False, True])
    checks |= torch.library.opcheck(torch.ops.gpulin.linear_loss_backward, arguments)
    assert set(checks.values()) == {"SUCCESS"}


@pytest.mark.parametrize("wanted", [(0,), (1,), (2,), (1, 2), (0, 2)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_any_part_may_be_frozen(place, wanted, dtype):
    layer = layer_of((90,), 21, 601, place, dtype, "ignored")
    assert_matches(*layer, wanted=wanted, label_smoothing=0.1)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize(("rows", "K"), [((), 4), ((1,), 4), ((2, 3, 2), 4), ((5,), 1)])
def test_any_leading_shape_and_one_class(place, reduction, rows, K):
    layer = layer_of(rows, 3, K, place, torch.float64)
    ours = results(linear_cross_entropy, *layer, reduction=reduction)
    torch.testing.assert_close(ours, results(theirs, *layer, reduction=reduction))


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("n", [0, 6])
def test_a_batch_where_nothing_counts_is_as_in_pytorch(place, reduction, n):
    X, W, b, y = layer_of((n,), 3, 4, place)
    options = {"reduction": reduction, "ignore_index": 2}
    ours, right = (
        results(f, X, W, b, y * 0 + 2, **options) for f in (linear_cross_entropy, theirs)
    )
    torch.testing.assert_close(ours, right, equal_nan=True)


def test_positions_for_each_class_and_learnt_targets_are_pytorchs():
    X, W, y = torch.randn(5, 3), torch.randn(4, 2, 3), torch.randint(4, (5, 2))
    assert linear_cross_entropy(X, W, y) == functional.linear_cross_entropy(X, W, y)
    X, W, _, y = layer_of((2, 5), 3, 4, targets="soft")
    y.requires_grad_()
    ours, right = (torch.autograd.grad(f(X, W, y), y) for f in (linear_cross_entropy, theirs))
    torch.testing.assert_close(ours, right)


@pytest.mark.parametrize("K", [5, 3000])
def test_a_bias_of_minus_infinity_masks_a_class(place, K):
    X, W, b, y = layer_of((20,), 8, K, place)
    assert_matches(X, W, b.index_fill(0, y[:1], -torch.inf), y.where(y != y[0], (y + 1) % K))


@pytest.mark.parametrize("K", [5, 3000])
@pytest.mark.parametrize("bad", [torch.inf, torch.nan])
def test_an_overflow_is_a_loss_and_gradient_that_are_not_finite(place, K, bad):
    X, W, b, y = layer_of((20,), 8, K, place, torch.float16)
    X.detach()[3, 2] = bad
    value, _, dW, _ = results(linear_cross_entropy, X, W, b, y)
    assert not value.isfinite() and not dW.isfinite().all()


def test_a_loss_scale_keeps_float16_gradients_from_underflowing(place):
    X, W, _, y = layer_of((2000,), 8, 16, place, torch.float16)
    W = W.detach() / 1000
    (found,) = torch.autograd.grad(linear_cross_entropy(X, W, y) * 4096, X)
    (exact,) = torch.autograd.grad(theirs(wide := X.double(), W.double(), y) * 4096, wide)
    assert (found - exact).norm() <= BOUNDS["float16"] * exact.norm()


def test_a_tiny_loss_keeps_its_precision(place):
    X, y = 30 * torch.eye(200, device=place), torch.arange(200, device=place)
    found = linear_cross_entropy(X, torch.eye(200, device=place), y)
    assert found.item() == pytest.approx(199 * torch.e**-30, rel=2e-5)


def test_a_retained_graph_gives_its_gradients_again(place):
    X, W, b, y = layer_of((9,), 3, 4, place)
    value = 3 * linear_cross_entropy(X, W, y, linear_bias=b)
    first = torch.autograd.grad(value, (X, W, b), retain_graph=True)
    torch.testing.assert_close(torch.autograd.grad(value, (X, W, b)), first)


def test_autocast_on_a_card_gives_the_operator_its_type(monkeypatch):
    seen = []
    monkeypatch.setattr("gpulin.torch.fused_loss", lambda X, W, *_: seen.append((X, W)) or X.sum())
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda device: device == "cuda")
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    X, W, _, y = layer_of((9,), 3, 4)
    linear_cross_entropy(X, W, y)
    assert [A.dtype for A in seen[0]] == [torch.get_autocast_dtype("cuda")] * 2


@pytest.mark.parametrize("place", ["emulator"], indirect=True)
@pytest.mark.parametrize(("wanted", "products"), [((0, 1, 2), 3), ((0,), 2), ((1, 2), 2)])
def test_a_card_takes_three_products_and_is_never_waited_for(place, emulator, wanted, products):
    layer, waits = layer_of((64,), 32, 1000, dtype=torch.bfloat16), emulator.card.waits
    assert_matches(*layer, wanted=wanted, label_smoothing=0.1)
    assert len(emulator.card.products) == products and emulator.card.waits == waits


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reduction": "average"}, "reduction must be"),
        ({"label_smoothing": 1.5}, "from 0 to 1"),
        ({"target": torch.tensor([0, 1, 4])}, "out of range in row 2: 4"),
        ({"target": torch.tensor([0, -1, 2])}, "out of range in row 1: -1"),
        ({"target": torch.tensor([0, 1.5, 2])}, "whole numbers"),
        ({"target": torch.tensor([0, 1])}, r"targets must have shape \(3,\)"),
        ({"target": torch.ones(3, 4), "ignore_index": 1}, "ignore_index cannot"),
        ({"weight": torch.ones(3)}, r"class weights must have shape \(4,\)"),
        ({"linear_weight": torch.ones(4, 3)}, r"got \(3, 2\) and \(4, 3\)"),
        ({"linear_bias": torch.ones(4, device="meta")}, "the bias on meta"),
    ],
)
def test_bad_input_is_refused(change, message):
    X, W, _, y = layer_of((3,), 2, 4)
    with pytest.raises(ValueError, match=message):
        linear_cross_entropy(**{"input": X, "linear_weight": W, "target": y} | change)
