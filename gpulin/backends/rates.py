"""Rough prices of work, in seconds, for choosing between methods.

They are constants and not timings, so that a fit takes the same steps every time. Only their
ratios matter, and only to within a small factor.
"""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Rates:
    call: float  # one array operation, however small
    entry: float  # one entry of an element-wise operation, or of a read of X
    product: float  # one float32 operation of a large matrix product
    factor: float  # one float64 operation of a Cholesky factorisation
    column: float  # the serial part of a factorisation, for each column
    batched_side: int  # up to which many matrices are better inverted in one call


RATES = {
    # Measured on two cores of an AMD EPYC with OpenBLAS.
    "numpy": Rates(2e-6, 3e-10, 4e-12, 2e-11, 5e-7, batched_side=48),
    # From a data-centre card's data sheet: 2 TB/s and 30 TFLOP/s. cuBLAS's batched LU is meant
    # for small matrices.
    "cuda": Rates(1e-5, 3e-12, 3e-14, 2e-13, 2e-6, batched_side=256),
}

_HOST = RATES["numpy"]
RELAYED = replace(RATES["cuda"], factor=_HOST.factor, batched_side=_HOST.batched_side)
"""Sums over examples on a card, and factorisations on the host."""
