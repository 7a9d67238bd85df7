"""Score candidate settings on the same validation folds until a deadline."""

import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import takewhile
from time import time
from typing import NamedTuple

from synth.core.memo import enable_memo
from synth.errors import InputError
from synth.pipeline.execution import ExecutionContext
from synth.pipeline.runner import JobFailure
from train.evaluation.objective import create_objective
from train.planning import RunSpec
from train.studies.plan import plan_validation_runs
from train.training import execute_run

type Candidate = tuple[str, ...]  # the overrides that distinguish it


class _DeadlineExceeded(BaseException):
    """Unwinds a fit as KeyboardInterrupt does, which leaves a checkpoint and no partial output."""


class Trial(NamedTuple):
    """A candidate that completed every fold."""

    id: str
    recipe: str
    score: float


def run_trial(spec: RunSpec, context: ExecutionContext, *, fold_count: int, deadline: float) -> Trial | None:
    """Cross-validate `spec`, or return None at `deadline`, a Unix time that other machines share."""
    with suppress(_DeadlineExceeded), _interrupt_at(deadline), enable_memo():
        plans, runs = plan_validation_runs(spec, fold_count), []
        for plan in plans:
            if time() >= deadline:
                return None
            runs.append(execute_run(plan, context, validate=False))
        levels = [run.metrics["by_subject"] for run in runs]
        score = create_objective(plans[0].cohort.labels).pool_primary_score(levels)
        return Trial(plans[0].id, spec.synthesis.recipe.name, score)
    return None


@contextmanager
def _interrupt_at(deadline: float) -> Iterator[None]:
    """Interrupt the block at `deadline`. Where SIGALRM is unavailable, the current fit completes."""
    if not hasattr(signal, "setitimer") or threading.current_thread() is not threading.main_thread():
        yield
        return

    def handle_alarm(*_: object) -> None:
        raise _DeadlineExceeded

    previous_handler = signal.signal(signal.SIGALRM, handle_alarm)
    try:
        signal.setitimer(signal.ITIMER_REAL, max(deadline - time(), 1e-6))
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)


@dataclass
class Search:
    """The state of a search. The first candidate is the control `none`."""

    untried: list[Candidate]
    scores: dict[Candidate, float] = field(default_factory=dict)
    skipped: dict[Candidate, str] = field(default_factory=dict)  # the error messages
    names: dict[Candidate, str] = field(default_factory=dict)

    def record_outcomes(self, outcomes: Iterable[Trial | JobFailure | None]) -> Iterator[Candidate]:
        """Consume one outcome per candidate up to the first timeout, and yield each scored candidate."""
        run_ids = set()
        for outcome in takewhile(lambda outcome: outcome is not None, outcomes):
            candidate = self.untried.pop(0)
            if isinstance(outcome, JobFailure):
                if outcome.is_internal or not self.scores:  # without `none` there is no baseline
                    raise InputError(outcome.message)
                self.skipped[candidate] = outcome.message
            elif outcome and outcome.id not in run_ids:  # a repeated id is an earlier candidate's alias
                run_ids.add(outcome.id)
                if not any(override.startswith("recipe=") for override in candidate):
                    self.names[candidate] = " ".join([f"recipe={outcome.recipe}", *candidate])
                self.scores[candidate] = outcome.score
                yield candidate

    def format_name(self, candidate: Candidate) -> str:
        return self.names.get(candidate) or " ".join(candidate) or "the configured recipe"

    def rank_candidates(self) -> list[Candidate]:
        """Sort by descending score. The earlier candidate wins a tie."""
        return sorted(self.scores, key=lambda candidate: -round(self.scores[candidate], 9))
