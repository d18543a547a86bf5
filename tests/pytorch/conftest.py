import pytest

from gpulin.backends import cuda


@pytest.fixture(
    params=["cpu", "cpu in chunks", "emulator", pytest.param("cuda", marks=pytest.mark.gpu)]
)
def place(request, monkeypatch):
    """A device for tensors. Those for the emulator are the CPU's, sent through the card's pass."""
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    if request.param == "cuda":
        request.getfixturevalue("gpu")
        if not torch.cuda.is_available():
            pytest.skip("this PyTorch has no CUDA")
    if request.param == "cpu in chunks":
        monkeypatch.setattr("gpulin.torch.cpu.TINY_WORK", 0)
        monkeypatch.setattr("gpulin.torch.cpu.CHUNK_ENTRIES", 1)
    if request.param == "emulator":
        from gpulin.torch import card

        def one_pass(batch, *options):
            weights = torch.ones(len(batch.y), dtype=torch.float64) * batch.weights
            dtype = torch.promote_types(batch.W.dtype, torch.float32)
            return card.one_pass(batch._replace(weights=weights.to(dtype)), *options)

        request.getfixturevalue("emulator")
        monkeypatch.setattr("gpulin.torch.cpu.one_pass", one_pass)
        monkeypatch.setattr(cuda.CudaBackend, "like", lambda _, A, X: torch.from_numpy(A.host))
    return "cuda" if request.param == "cuda" else "cpu"
