"""Dual coordinate ascent (Shalev-Shwartz and Zhang, 2013) on small blocks of rows, for any loss.

A round is some `Epochs` on the rows that have not settled. The gap that it leaves sets the next
round's pace and length. The method gives up if the gap stalls.

The constants were set on 20 Newsgroups, a tagger and BANKING77. Halving or doubling any one changed
the time by less than a fifth.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpulin.objective.dual import with_dual_table
from gpulin.objective.objective import TINY, Objective
from gpulin.objective.tables import slope_table, unpacked
from gpulin.shards import Shard
from gpulin.solvers.dual.epochs import Epochs, Pace
from gpulin.solvers.dual.pair import Gap, Pair, gap_of, proved_bound, pull_of
from gpulin.solvers.iterate import Iterate
from gpulin.solvers.proximal_point import unit_sigma

FINEST_GAP = 1e-6
"""Of F. Duals in float32 are not feasible to more digits."""

FIRST_INERTIA, SPARSE_HINGE_INERTIA, MOMENTUM = 5.0, 15.0, 0.4
BALANCE = 0.3
"""Inertia speeds the duals and slows the weights. It is steered to this residual over slack."""
RETREAT, GROWTHS = 0.5, (2, 10)  # its factor for a round; stiff rows allow the larger growth

ROUND_PASSES, MOST_EPOCHS = 8, 16
FIRST_PASSES = {True: 3, False: 12}  # by whether rows can settle, which most do early
LEAST_AVERAGED = 4  # epochs
FIRST_GAP, AIM = 2.5, 0.7  # over the last epoch's gain; and of the gap that is allowed
HINGE_POWER = 1.5  # the gain falls as about this power of a hinge's gap

STALL_ROUNDS, STALL_SHARE = 6, 0.4
"""From so many rounds, the later half of them must cut the gap to this share."""


def dual_ascent(start: Iterate, tol: float, last_step: int) -> Iterator[Iterate]:
    objective, shard, loss = start.objective, start.objective.shards.only(), start.objective.loss
    shard, tol = unpacked(shard, objective.layout.outputs), max(tol, FINEST_GAP)
    pair, examples, latest = _first_pair(start, shard), np.arange(len(shard)), start
    sigma = 0.0 if loss.smooth else unit_sigma(objective)
    heavy = objective.profile.sparse and loss.reaches_zero
    pace = Pace(SPARSE_HINGE_INERTIA if heavy else FIRST_INERTIA, MOMENTUM)
    random, passes, goal = np.random.default_rng(0), FIRST_PASSES[loss.reaches_zero], 0.0
    if start.theta.any():
        latest, found = _judged(latest, shard, pair, tol, sigma)
        yield latest
    gaps: list[float] = []
    while len(examples) and not _is_spent(gaps, latest):
        epochs = Epochs(objective, shard, pair, examples, pace, random)
        most = min(math.ceil(passes / epochs.share), MOST_EPOCHS, last_step - latest.steps)
        count, gain = _run(epochs, most, goal, tol)
        pair, passes = epochs.result(), ROUND_PASSES
        del epochs  # or the next would be built beside it
        latest, found = _judged(
            replace(latest, steps=latest.steps + count), shard, pair, tol, sigma
        )
        if not math.isfinite(found.total):
            return
        yield latest
        share = AIM * tol * latest.value / latest.gap
        goal = gain * share ** (1 if loss.smooth else HINGE_POWER)
        pace, examples = _next_pace(objective, pace, found, gaps), found.unsettled
        gaps.append(max(found.total, latest.gap))


def _first_pair(start: Iterate, shard: Shard) -> Pair:
    """The start's own duals or slopes, scaled down to give weights nearest to its own."""
    objective, theta, count = start.objective, start.theta, start.objective.layout.weights
    if start.sigma:
        table = shard.targets.duals
    elif objective.loss.smooth and theta.any():
        objective.charge(0.5)
        table = slope_table(shard, objective.loss, *objective.model(theta))
    else:
        duals = np.zeros((len(shard), objective.layout.outputs), np.float32)
        return Pair(theta, duals, np.zeros(theta.shape))
    duals = np.array(table, np.float32, order="C")
    pull = pull_of(objective, shard, duals)
    v = pull[:count]
    scale = float(np.clip(np.nan_to_num(-objective.l2 * (v @ theta[:count]) / (v @ v)), 0, 1))
    return Pair(theta, duals * scale, pull * scale)


def _run(epochs: Epochs, most: int, goal: float, tol: float) -> tuple[int, float]:
    """Until an epoch gains less than the goal. Without one, the gains so far stand for F."""
    least, gained = 1 if epochs.objective.loss.smooth else LEAST_AVERAGED, 0.0
    count, gain = 0, math.inf
    while count < most and (count < least or gain > (goal or tol * gained / FIRST_GAP)):
        count, gain = count + 1, epochs.run()
        gained += gain
    return count, gain


def _judged(
    latest: Iterate, shard: Shard, pair: Pair, tol: float, sigma: float
) -> tuple[Iterate, Gap]:
    """The better of the two models, with the pair's duals."""
    objective: Objective = latest.objective
    found = gap_of(objective, shard, pair)
    if found.value < latest.value:
        latest = replace(latest, theta=pair.theta, value=found.value)
    upper = latest.value
    gap = found.total - (found.value - upper)
    duals = pair.duals
    if gap <= tol * upper:
        bound, duals = proved_bound(objective, shard, pair, found.offset, (1 - tol) * upper)
        gap = upper - bound
    objective, gap = with_dual_table(objective, duals), max(gap, FINEST_GAP * upper)
    return replace(latest, objective=objective, gap=gap, sigma=sigma, has_duals=True), found


def _next_pace(objective: Objective, pace: Pace, found: Gap, gaps: list[float]) -> Pace:
    if gaps and found.total > gaps[-1]:
        return Pace(pace.inertia * RETREAT, pace.momentum * RETREAT)
    most = np.clip((objective.row_curvature / objective.l2) ** 0.5, *GROWTHS)
    change = (BALANCE * abs(found.slack) / max(found.residual, TINY)) ** 0.25
    return pace._replace(inertia=pace.inertia * float(np.clip(change, RETREAT, most)))


def _is_spent(gaps: list[float], latest: Iterate) -> bool:
    half = len(gaps) // 2
    stalled = len(gaps) >= STALL_ROUNDS and min(gaps[half:]) > STALL_SHARE * min(gaps[:half])
    return stalled or latest.gap <= FINEST_GAP * latest.value < math.inf
