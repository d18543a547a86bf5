"""The NumPy backend: cache-sized chunks on every core."""

from gpulin.backends.numpy.backend import NumpyBackend

NUMPY = NumpyBackend()
