"""Solving a design's readout: in memory, from a sketch, or from the statistics of all rows."""

import logging
from dataclasses import dataclass

from dask.delayed import Delayed

from dmelm.engine.running import Runner, task
from dmelm.kernels.examples import Examples
from dmelm.kernels.prediction.costs import Costs
from dmelm.kernels.prediction.stack import Design
from dmelm.kernels.ridge import (
    AnyStatistics,
    ReadoutSpec,
    Solution,
    SufficientStatistics,
    solve_examples,
    solve_statistics,
    validation_part,
)
from dmelm.kernels.sketching import NewtonStep, Preconditioner, Sums, newton_step, precondition
from dmelm.stages.prediction.training import Training
from dmelm.storage.work import Stage, Work, WorkStore

logger = logging.getLogger(__name__)

STATISTICS = Stage("statistics", SufficientStatistics)
SKETCH = Stage("sketch", SufficientStatistics)
GRADIENT = Stage("gradient", Sums)
PRECONDITIONER = Stage("preconditioner", Preconditioner)
# Each step is a pass. If this many do not converge, the sketch is too poor to go on with.
MAX_STEPS = 4


@dataclass(frozen=True)
class Solver:
    """Solves for the design of `tuned`. With `is_exact` it tries no sketch."""

    training: Training
    tuned: Work
    spec: ReadoutSpec
    is_exact: bool
    store: WorkStore

    def solve(self) -> tuple[Delayed, Delayed | None]:
        """Return the `Solution`, and the statistics that it solves if this took a pass."""
        training, design = self.training, self.tuned.value.design
        if training.is_whole:
            return task(_solve, design, training.lazy_sample, None, spec=self.spec), None
        [width] = self._runner.fetch(design.stack.width)
        costs = Costs(*training.coded.table.rows.shape, width, training.n_targets)
        if self._may_sketch(costs) and (sketched := self._sketched(costs)):
            return sketched
        checkpoints = self.store.checkpoints(STATISTICS, self._about)
        total = training.coded.sufficient_statistics(design, self.spec, checkpoints)
        return task(_solve, design, training.lazy_sample, total, spec=self.spec), total

    def _may_sketch(self, costs: Costs) -> bool:
        """Return whether a sketch is cheaper, and sure to have kept rows and held-out ones."""
        is_validation = self.training.sample.is_validation
        rarer_share = min(is_validation.mean(), 1 - is_validation.mean())
        n_rarer = rarer_share * costs.share * costs.n_rows
        is_wanted = not self.is_exact and self.spec.alpha != 0
        return is_wanted and costs.favours_sketch and bool(n_rarer >= costs.width)

    def _sketched(self, costs: Costs) -> tuple[Delayed, Delayed] | None:
        """Return the solution and its statistics, or None if the exact ones are now the cheaper."""
        coded, design, spec = self.training.coded, self.tuned.value.design, self.spec

        def preconditioning() -> Delayed:
            checkpoints = self.store.checkpoints(SKETCH, self._about)
            sketch = coded.sufficient_statistics(design, spec, checkpoints, costs.share)
            return task(precondition, sketch, share=costs.share, spec=spec)

        work = self.store.get_or_compute(PRECONDITIONER, self._about, preconditioning)
        given = self._runner.persist_pass("sketch", work).value
        [by_leverage] = self._runner.fetch(given.has_gaps)
        for n_steps in range(1, MAX_STEPS + 1):
            # The sums are those of one guess, and only the first is stored.
            checkpoints = self.store.checkpoints(GRADIENT, work.key) if n_steps == 1 else None
            share = costs.share if by_leverage else 0.0
            sums = coded.sums_at(design, given.guess, spec, checkpoints, share)
            stepping = task(_step, design, self.training.lazy_sample, given, sums, spec=spec)
            step = self._runner.persist(stepping)
            gain, residual = self._runner.fetch(step.gain, step.solution.residual)
            logger.info(
                "gradient pass %d, with a sketch drawn %s, leaves a residual of %.2g, "
                "where %.2g may stay",
                n_steps,
                "by leverage" if by_leverage else "evenly",
                residual,
                costs.tolerance,
            )
            if residual <= costs.tolerance:
                return step.solution, step.total
            if n_steps > 1 and not costs.favours_more_steps(gain, residual):
                break
            # An even sketch that fails is replaced, once, by one drawn by leverage.
            by_leverage = n_steps == 1 and not by_leverage
            # After a step that overshot, the guess before it is the better one.
            given = given if by_leverage and residual > min(gain, 1) else step.following
        logger.info("the sketch converges too slowly, so the exact Gram matrix is formed")
        return None

    @property
    def _runner(self) -> Runner:
        return self.training.coded.table.rows.runner.on_all_cores()

    @property
    def _about(self) -> object:
        return self.tuned.key, self.spec


def _solve(
    design: Design, sample: Examples, total: AnyStatistics | None, spec: ReadoutSpec
) -> Solution:
    if total is None:
        return solve_examples(design.stack, sample, spec)
    return solve_statistics(
        design.stack, total, validation_part(sample).rows, design.stack.readout_spec(spec)
    )


def _step(
    design: Design,
    sample: Examples,
    given: Preconditioner,
    sums: Sums,
    spec: ReadoutSpec,
) -> NewtonStep:
    return newton_step(
        design.stack, given, sums, validation_part(sample).rows, design.stack.readout_spec(spec)
    )
