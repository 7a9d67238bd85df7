"""Decompose every recording of a cohort once, and keep its modes in the cache, in memory or in a file."""

import os
import threading
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from synth.artifacts.storage import cache
from synth.cohort.channels.units import get_scale_names
from synth.cohort.types import Cohort, Recording
from synth.core.arrays import Array, LazySequence, Modes
from synth.core.hashing import make_id
from synth.core.progress import show_progress
from synth.core.threads import parallel_map
from synth.decomposition.method import JointMethod, Method
from synth.pipeline.execution import ExecutionContext, open_executor

MAX_VALUES_IN_MEMORY = 2**25  # summed over the recordings; their modes take about ten times as much

type ModesLoader = Callable[[], Modes]


def decompose_recordings(cohort: Cohort, method: Method, context: ExecutionContext) -> Sequence[Modes]:
    """Return the modes of `cohort.recordings`. Unless `method` is joint, they are reused per recording."""
    units = get_scale_names(cohort.traits.units, drawing=cohort.traits.drawing)
    settings_id = make_id("modes", units, method.get_identity())

    def memoise_modes[T](modes_id: str, compute: Callable[[], T]) -> T:
        key = type(method), modes_id  # a notebook can redefine a class under the same name
        if key not in cohort.mode_cache:
            cohort.mode_cache[key] = compute()
        return cohort.mode_cache[key]

    if isinstance(method, JointMethod) and method.joint:
        signals = [recording.values for recording in cohort.recordings]
        with open_executor(context.cluster) as executor, show_progress("Decomposing", None):
            run_task = partial(executor.run_task, method.decompose_jointly, signals, units)
            joint_id = make_id("modes", *signals, settings_id)
            return memoise_modes(joint_id, lambda: [modes.to_float32() for modes in run_task()])

    value_count = sum(recording.values.size for recording in cohort.recordings)
    spool = _ModesSpool(context) if value_count > MAX_VALUES_IN_MEMORY else None

    def make_loader(recording: Recording) -> ModesLoader:
        def compute_modes() -> Modes:
            return executor.run_task(method.decompose_recording, recording.values, units).to_float32()

        modes_id = make_id("modes", recording.values, settings_id)
        try:
            if context.cache and not method.is_quick():
                return _cache_modes(modes_id, recording.subject, compute_modes)
            if spool:
                return spool.write_modes(compute_modes())
            modes = memoise_modes(modes_id, compute_modes)
            return lambda: modes
        finally:
            advance()

    with open_executor(context.cluster) as executor, show_progress("Decomposing", len(cohort)) as advance:
        loaders = parallel_map(make_loader, cohort.recordings)
    return LazySequence(len(loaders), lambda index: loaders[index]())


def _cache_modes(modes_id: str, subject: str, compute_modes: Callable[[], Modes]) -> ModesLoader:
    def write_entry(directory: Path) -> None:
        modes = compute_modes()
        np.savez(directory / "modes.npz", imf=modes.imf, residue=modes.residue, capped=modes.capped)

    def read_entry(directory: Path) -> Modes:
        with np.load(directory / "modes.npz") as arrays:
            return Modes(**arrays)

    return partial(read_entry, cache.build_entry("modes", modes_id, write_entry, subjects=[subject]))


class _ModesSpool:
    """Hold modes in an anonymous temporary file, which is closed when its last loader is collected."""

    def __init__(self, context: ExecutionContext) -> None:
        if context.cache:
            cache.prepare_cache()
        self.file = TemporaryFile(dir=cache.get_cache_root() if context.cache else None)  # noqa: SIM115
        self.lock = threading.Lock()
        weakref.finalize(self, self.file.close)

    def write_modes(self, modes: Modes) -> ModesLoader:
        with self.lock:
            offset = self.file.seek(0, os.SEEK_END)
            self.file.writelines([modes.residue.ravel().data, modes.imf.ravel().data])
        return partial(self._read_modes, offset, modes.residue.shape, modes.capped)

    def _read_modes(self, offset: int, shape: tuple[int, ...], capped: Array) -> Modes:
        components = np.empty((1 + len(capped), *shape), np.float32)
        with self.lock:
            self.file.seek(offset)
            self.file.readinto(components.data)
        return Modes(components[1:], components[0], capped)
