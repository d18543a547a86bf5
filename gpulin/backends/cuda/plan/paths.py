"""The paths that apply to a job, the quickest first. Costs are in warp instructions a row."""

from functools import lru_cache

from gpulin.backends.cuda.plan.job import CHOICES, ON_THE_HOST, Job, Method, Path, Task
from gpulin.backends.cuda.plan.limits import INSTRUCTIONS_PER_BYTE, Limits, ceil_div, round_up
from gpulin.backends.cuda.plan.one_read import one_read
from gpulin.backends.cuda.plan.products import SHORTEST_SLICE, longest_slice
from gpulin.backends.cuda.plan.tensor_one_read import tensor_one_read
from gpulin.backends.cuda.plan.tiles import MOST_FUSED_CLASSES, Tiles, adjoint_tiles, score_tiles

STREAMING = 1.2 * INSTRUCTIONS_PER_BYTE
"""A byte that a product reads or writes, at 85% of the card's bandwidth."""

TILE_STALLS = 1.25
"""On our products' mma, for the copies and barriers between them."""

EPILOGUE = 25
"""For a row's loss in `tensor_slopes`, beside one instruction for each class."""

CUBLAS_MMA_SHARE = 0.8
"""Of the time of an mma.sync: cuBLAS has wider instructions where the card does."""

LAUNCH_CLOCKS = 50_000
"""About 30 µs, in which the host makes a pass's launches. A shorter kernel holds nothing up."""

Costs = dict[Method, float]


@lru_cache(1024)
def paths(limits: Limits, job: Job) -> tuple[Path, ...]:
    """Each method appears at least once, so a faulty kernel leaves a way round it."""
    if job.task is Task.ROW_LOSS:
        return Path(Method.ROWS), ON_THE_HOST
    if job.index_bytes:
        # Padding K to whole packets quarters the instructions of a gather. It copies W and dW, so a
        # feature must be met a few times to pay for it.
        pads = job.K > 2 and job.entries >= 4 * job.d
        scores = adjoints = {Method.PADDED_SEGMENTS if pads else Method.SEGMENTS: 0.0}
    else:
        scores, adjoints = _scoring_costs(limits, job), _adjoint_costs(limits, job)

    if job.task in (Task.PREDICTION, Task.SCORES):
        costs = {Path(method): cost for method, cost in scores.items()}
    elif job.task in (Task.ADJOINT, Task.SQUARED_ADJOINT):
        costs = {Path(None, method, _parts(job, method)): cost for method, cost in adjoints.items()}
    else:
        first, second = (min(each, key=each.__getitem__) for each in (scores, adjoints))
        pairs = [(first, method) for method in adjoints] + [(method, second) for method in scores]
        pairs += [(Method.CUBLAS, Method.CUBLAS)] * (not job.index_bytes)
        costs = {Path(a, b, _parts(job, b)): scores[a] + adjoints[b] for a, b in pairs}
        costs |= _one_read_costs(limits, job)
    return *sorted(costs, key=costs.__getitem__), ON_THE_HOST


def nearest_path(limits: Limits, job: Job, wanted: Path | None) -> Path:
    """The quickest of those that have the most of the wanted methods."""

    def likeness(path: Path) -> int:
        return sum(a is b is not None for a, b in zip(path[:2], wanted or (), strict=False))

    return max(paths(limits, job), key=likeness)


def _parts(job: Job, adjoint: Method) -> int:
    if adjoint is Method.GATHER:
        return CHOICES
    if adjoint not in (Method.TENSOR_PRODUCT, Method.SHORT_CUBLAS, Method.TENSOR_ONE_READ):
        return 0
    if job.stored.itemsize == 4:
        return 3
    if job.stored.kind == "f" and adjoint is not Method.SHORT_CUBLAS:
        return 2  # one bfloat16 part is coarser than float16's bound
    # For float32 W, up to 128 classes the product waits on memory and a second part is almost free.
    return 1 if job.weights.itemsize == 2 or (job.K > 128 and job.n >= 1024) else 2


def _one_read_costs(limits: Limits, job: Job) -> dict[Path, float]:
    if job.head_classes or job.index_bytes or job.task is Task.BACKPROPAGATION:
        return {}
    parts = _parts(job, Method.TENSOR_ONE_READ)
    plans = {
        Path(Method.ONE_READ): one_read(limits, job._replace(n=0)),
        Path(Method.TENSOR_ONE_READ, None, parts): tensor_one_read(
            limits, job._replace(n=0), parts
        ),
    }
    return {path: plan.cost for path, plan in plans.items() if plan}


def _scoring_costs(limits: Limits, job: Job) -> Costs:
    """With the writing of the scores, and their reading."""
    scores = 2 * job.K * job.dtype.itemsize * STREAMING
    costs = {Method.CUBLAS: _plain_cost(job) + scores}
    if _has_short_cublas(limits, job):
        each = _short_cublas_cost(limits, job, 1) + scores
        costs[Method.SHORT_CUBLAS] = job.weight_parts * each
    if not job.suits_tensor_cores(limits):
        return costs
    fuses = job.K <= MOST_FUSED_CLASSES and job.task is not Task.SCORES and not job.head_classes
    if tiles := score_tiles(limits, job, fuses):
        # A warp takes its rows' features one after another, where cuBLAS would share them out.
        serial = ceil_div(job.d, 16) * tiles.mmas * 4 * limits.mma_clocks
        idle = max(serial - LAUNCH_CLOCKS, 0) * 4 * limits.multiprocessors / job.n
        cost = _tile_cost(limits, job, tiles, (job.K + EPILOGUE) * fuses)
        if fuses and job.stored.itemsize == 2:
            # Near 256 classes the two are about level, and this one needs no memory for scores.
            cost = min(cost, costs[Method.SHORT_CUBLAS] - 1)
        method = Method.TENSOR_SLOPES if fuses else Method.TENSOR_PRODUCT
        costs[method] = max(cost + scores * (not fuses), idle)
    return costs


def _adjoint_costs(limits: Limits, job: Job) -> Costs:
    """With the writing of the slopes, and their reading."""
    costs = {Method.CUBLAS: _plain_cost(job) + 2 * job.K * job.dtype.itemsize * STREAMING}
    if job.task is Task.SQUARED_ADJOINT:
        return costs
    gathers = job.one_rival and not job.head_classes
    if gathers:
        # Every row may violate, and is then read for two classes.
        costs[Method.GATHER] = 2 * job.d * job.stored.itemsize * STREAMING + _copy_cost(job, 1)
        if job.K > MOST_FUSED_CLASSES:
            return costs
    if _has_short_cublas(limits, job) and (rows := longest_slice(limits, job)) >= SHORTEST_SLICE:
        parts = _parts(job, Method.SHORT_CUBLAS)
        # float16 slopes are written as float32, and read twice more to be scaled.
        moved = job.K * (4 * parts + 12 * (job.stored.kind == "f") + 8 * job.d / rows)
        costs[Method.SHORT_CUBLAS] = _short_cublas_cost(limits, job, parts) + moved * STREAMING
    if job.task is Task.BACKPROPAGATION and job.stored.itemsize == 2:
        return costs  # dX is cuBLAS's, and takes the slopes in X's type
    parts = _parts(job, Method.TENSOR_PRODUCT)
    if job.suits_tensor_cores(limits) and (tiles := adjoint_tiles(limits, job, parts)):
        # A block has a warp for each 32 features, and it takes four to use a multiprocessor.
        cost = _tile_cost(limits, job._replace(d=max(job.d, 128)), tiles)
        if job.stored.kind == "V":  # the same products, which cuBLAS is known to do well
            cost = max(cost, costs.get(Method.SHORT_CUBLAS, 0))
        costs[Method.TENSOR_PRODUCT] = cost + 4 * parts * job.K * STREAMING
    return costs


def _has_short_cublas(limits: Limits, job: Job) -> bool:
    known = job.stored.kind == "f" or limits.capability >= (8, 0)  # bfloat16's kind is V
    return known and job.stored.itemsize == 2 and job.dtype.itemsize == 4


def _copy_cost(job: Job, alignment: int) -> float:
    return 2 * job.d * job.stored.itemsize * STREAMING * (job.alignment < alignment)


def _plain_cost(job: Job) -> float:
    """cuBLAS's tiles are at least 32 wide. Half their instructions are FMAs, or 3/4 if wider."""
    size, columns = job.dtype.itemsize, 16 if job.K <= 16 else round_up(job.K, 32)
    multiplying = job.d * columns / 32 * (2 if columns <= 32 else 4 / 3) * size / 4
    converting = (job.stored.itemsize + size) * (job.stored != job.dtype)
    return max(job.d * size * STREAMING, multiplying) + job.d * converting * STREAMING


def _short_cublas_cost(limits: Limits, job: Job, parts: int) -> float:
    mmas = parts * job.d * ceil_div(job.K, 8) / 256
    multiplying = 4 * mmas * limits.mma_clocks * CUBLAS_MMA_SHARE
    return max(2 * job.d * STREAMING, multiplying) + _copy_cost(job, 16)


def _tile_cost(limits: Limits, job: Job, tiles: Tiles, epilogue: int = 0) -> float:
    mmas = job.d / 16 * tiles.mmas / tiles.outer * ceil_div(job.K, tiles.classes)
    multiplying = 4 * mmas * limits.mma_clocks * TILE_STALLS + epilogue
    return max(job.d * job.stored.itemsize * STREAMING, multiplying) + _copy_cost(job, 4)
