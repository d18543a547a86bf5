"""The third product of a layer's pass, dX = slopes·W, from the slopes as the adjoint takes them."""

import numpy as np

from gpulin.backends.cuda import blas, launch
from gpulin.backends.cuda.device import Device
from gpulin.backends.cuda.launch import Parts
from gpulin.backends.cuda.plan.job import Job, Method
from gpulin.backends.cuda.plan.limits import round_up
from gpulin.backends.cuda.plan.products import SHORT_SLICE
from gpulin.losses import Array


class InputGradient:
    """In the type of the arithmetic. `total` is dX, perhaps with more columns."""

    def __init__(self, device: Device, job: Job, W: Array) -> None:
        self.device, self.job, self.W = device, job, self.arranged(device, job, W)
        self.total = device.xp.empty((job.n, self.W.array.shape[1]), job.dtype)

    @staticmethod
    def arranged(device: Device, job: Job, W: Array) -> Parts:
        return Parts(launch.aligned(device, W, job.dtype))

    def write(self, rows: slice, slopes: Array, weights: Array | None) -> None:
        self._multiply(rows, slopes, None)

    def _multiply(self, rows: slice, slopes: Array, scale: Array | None) -> None:
        # The slopes' padding is raw memory, so the sums stop at K.
        for first in range(0, self.job.K, SHORT_SLICE):
            classes = slice(first, min(first + SHORT_SLICE, self.job.K))
            factors = slopes[:, classes], self.W.array[classes]
            blas.multiply(self.device, *factors, self.total[rows], scale, first > 0)


class ShortInputGradient(InputGradient):
    """In X's own 16 bits. dX ends in that type, so one part of each factor is enough."""

    @staticmethod
    def arranged(device: Device, job: Job, W: Array) -> Parts:
        if W.itemsize == 2:
            return Parts(launch.padded(device, W, job.K, round_up(job.d, 8)))
        # Of two parts the first is rounded to nearest, where a lone one would be dithered.
        parts = launch.split_values(device, W, 2, job.stored == np.float16, job.K)
        return Parts(parts.array.view(job.stored)[:, 0], parts.unscale)

    def write(self, rows: slice, slopes: Parts, weights: Array | None) -> None:
        scale = slopes.unscale if self.W.unscale is None else slopes.unscale * self.W.unscale
        self._multiply(rows, slopes.array.view(self.job.stored)[:, 0], scale)


class GatherInputGradient(InputGradient):
    """From each row's choice of a rival, without a product."""

    @staticmethod
    def arranged(device: Device, job: Job, W: Array) -> Parts:
        return Parts(W)

    def write(self, rows: slice, slopes: Array, weights: Array | None) -> None:
        # A row without a rival holds -1 twice, and a row of W less itself is 0.
        rival, label = (self.W.array[k] for k in slopes.view(np.int32).reshape(-1, 2).T)
        out = self.total[rows]
        out[...] = rival.astype(out.dtype, copy=False)
        out -= label.astype(out.dtype, copy=False)
        if weights is not None:
            out *= weights[:, None]


INPUT_GRADIENTS: dict[Method | None, type[InputGradient]] = {
    Method.CUBLAS: InputGradient,
    Method.TENSOR_PRODUCT: InputGradient,
    Method.SHORT_CUBLAS: ShortInputGradient,
    Method.GATHER: GatherInputGradient,
}
"""By the method of the adjoint."""
