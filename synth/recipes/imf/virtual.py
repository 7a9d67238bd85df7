"""The default recipe, `virtual`: a recording's modes, rescaled to the signature of a synthetic subject."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

import numpy as np
from pydantic import Field, NonNegativeInt

from synth.cohort.timing.evoked import compute_evoked_response, has_evoked_response
from synth.cohort.timing.resampling import stretch_signal
from synth.core.arrays import NO_DONOR, Array, Batch
from synth.core.hashing import make_rng
from synth.core.threads import parallel_map
from synth.decomposition.signatures import Signatures
from synth.errors import InputError
from synth.features.statistics import compute_matrix_exponential, compute_nanmean
from synth.recipes import kernels
from synth.recipes.base import Component, InputKind, Recipe, SampleGenerator, SampleRange
from synth.recipes.imf import perturbation, stationary
from synth.recipes.imf.bounds import estimate_baselines, estimate_bounds, is_within_limits, limit_levels
from synth.recipes.imf.perturbation import PerturbationModel, select_other_subjects
from synth.recipes.imf.signature_index import CarrierRecording, SignatureIndex, find_shape_bands
from synth.recipes.imf.subjects import DonorOrder
from synth.recipes.imf.time_warp import compute_block_powers, draw_warp_path, equalise_signal
from synth.recipes.kernels.rng import draw_uniform
from synth.recipes.training_data import ONE_SUBJECT_WARNING, TrainingData, lookup_donors
from synth.recipes.transform import EpochCache

MAX_MATRIX_VALUES = 2**20  # elements of the mixing matrices that are computed at once
MAX_LOG_GAIN = 4.0
# The other samples keep their donor's timing, and with it an evoked response that is too weak to detect.
REALISATION_PROBABILITY = 0.8


class Virtual(Recipe):
    """Virtual subjects: one recording's modes, with the band amplitudes and correlations of a new subject.

    A signature s holds the channel means mu and, for each half-octave band b, the log RMS amplitudes a_b
    and half the matrix logarithm P_b of the channel correlations. Three donors of one class, from different
    subjects where possible, give the new signature

        s' = s_1 + strength * (u (s_2 - s_1) + c (s_2 - s_3) + 0.5 e + g),

    with u ~ Uniform(0, 1), c = +0.4 or -0.4, and Gaussian noise e with the pooled within-class standard
    deviation. The first term interpolates as in SMOTE [1], and P is interpolated in the log-Euclidean
    metric [2]. Amplitudes are smoothed over two octaves before differencing, and their logarithms stay
    within 0.2 of the class's range before g is added. g is the sum of a shared log gain and one for each
    channel. Both are normal, with half the standard deviation of the class's log amplitudes and at most 0.2.
    If the total amplitude falls more than 0.2 below that of the weakest recording, the lowered bands are
    raised again. Up to three samples of each class and task from one real subject share these draws, and form
    one synthetic subject. With the whitening and recolouring matrices

        M_b = diag(exp a'_b) expm(P'_b) expm(-P_b) diag(exp -a_b),

    the sample is

        x'(t) = mu' + sum_k sum_b w_bk M_b imf_k(t),

    where imf_k are the first donor's intrinsic mode functions [3], and the triangular weights w_bk assign
    mode k to the bands near its centre frequency. In 80% of the samples of a stationary recording, the modes
    are first closed into a loop and read from a random point. If the recording is noise, each fast mode
    a_k(t) cos(phi_k(t)) also becomes a_k(t) cos(phi_k(t) - theta_k), with a uniform theta_k. The sample is
    then time-warped by `pace`, equalised to within 1 dB of its target spectrum, and limited to the
    channels' bounds.

    References:

    1. Chawla, Bowyer, Hall and Kegelmeyer. SMOTE: synthetic minority over-sampling technique.
       Journal of Artificial Intelligence Research 16, 2002.
    2. Arsigny, Fillard, Pennec and Ayache. Log-Euclidean metrics for fast and simple calculus on
       diffusion tensors. Magnetic Resonance in Medicine 56, 2006.
    3. Huang et al. The empirical mode decomposition and the Hilbert spectrum for nonlinear and
       non-stationary time series analysis. Proceedings of the Royal Society A 454, 1998.
    """

    per_class: NonNegativeInt | dict[str, NonNegativeInt] | str = "auto"
    strength: float = Field(1.0, ge=0, le=2)  # scales the change from the first donor's signature
    pace: float = Field(0.05, ge=0, le=0.3)  # amplitude of the time warp, as a relative change of speed
    random_phase: bool = True  # give a stationary recording a random start, and its noise new phases
    symmetries: bool = True  # apply the rotations, ring shifts and mirrors of cohort.sensors

    takes: ClassVar[frozenset[InputKind]] = frozenset({"modes"})
    revision: ClassVar[int] = 5

    def needs_alignment(self) -> bool:
        return False

    def borrows(self) -> bool:
        return True

    def fit(self, data: TrainingData, counts: Mapping[str, int], seed: int) -> SampleGenerator:
        return VirtualSubjectGenerator(self, data, counts, seed)


class SubjectTransform(NamedTuple):
    """The parameters that turn one carrier recording into one sample."""

    carrier_index: int
    level: Array  # (channel,) means
    log_gains: Array  # (band, channel); NaN for a constant channel
    mixing: Array  # (band, channel, channel)
    rotation: Array | None  # (channel, channel)
    is_mirrored: bool


class VirtualSubjectGenerator(SampleGenerator):
    """Slot 0 is the carrier, and slots 1 and 2 are s_2 and s_3. Slot 3 is s_1 if it is not the carrier's."""

    spans_tasks = True

    def __init__(self, recipe: Virtual, data: TrainingData, counts: Mapping[str, int], seed: int) -> None:
        self.recipe, self.seed, self.fitted_indices = recipe, seed, range(len(data))
        self.subject_seed = seed if data.subject_seed is None else data.subject_seed
        self.slot_count = 4 if data.external else 3
        self.index = index = SignatureIndex(data)
        for stratum in counts:
            if np.isnan(index.signatures.size[index.data.members[stratum]]).all():
                raise InputError(
                    f"The recordings of class {stratum!r} are constant or discrete in every channel, so "
                    f"recipe={recipe.name} would only copy them. Check cohort.channels and cohort.discrete."
                )
        single = [stratum for stratum in counts if np.ptp(index.subjects[index.members[stratum]]) == 0]
        self.warnings = list(map(ONE_SUBJECT_WARNING.format, single))
        if len(index.data) < len(data):
            self.warnings.append(f"To fit in memory, {len(index.data):,} of the recordings are donors.")
        traits, members = data.traits, index.data.members
        signals = [carrier.values for carrier in index.carriers]
        extremes = np.array([(signal.min(1), signal.max(1)) for signal in signals[: len(index.data)]])
        self.limits, is_one_sided = estimate_bounds(extremes, traits)
        self.baselines = [estimate_baselines(signal, is_one_sided) for signal in signals]
        self.shape_bands = [find_shape_bands(carrier, index.centres, traits) for carrier in index.carriers]
        strata = {stratum: [signals[row] for row in rows] for stratum, rows in members.items()}
        self.is_locked = traits.time_locked or (not traits.drawing and has_evoked_response(strata.values()))
        self.responses = {
            stratum: compute_evoked_response(group).astype(data.signals.data.dtype)
            for stratum, group in strata.items()
            # A declared event has a fixed time, but a detected one is at a fixed fraction of the length.
            if self.is_locked and (not traits.time_locked or len({signal.shape for signal in group}) == 1)
        }
        self.loops = self._find_loops(strata)
        self.perturbations = PerturbationModel(index.signatures, index.members.values(), recipe.strength)
        self.mirror = perturbation.compute_mirror_permutation(traits)
        features = np.stack([index.signatures.level, index.signatures.size.mean(1)], 1)
        groups = [(features[rows], index.subjects[rows]) for rows in members.values()]
        is_asymmetric = any(perturbation.is_asymmetric(*group, self.mirror) for group in groups)
        self.can_mirror = recipe.symmetries and not is_asymmetric and not self.is_locked
        self.orders = EpochCache(self._shuffle_stratum, counts)

    def _find_loops(self, strata: Mapping[str, Sequence[Array]]) -> list[stationary.Loop | None]:
        """Return the loop of each carrier, or None if its timing may matter."""
        recipe, index = self.recipe, self.index
        is_eligible, is_skewed = np.zeros((2, len(index.subjects)), bool)
        if recipe.random_phase and recipe.pace and not self.is_locked and not index.data.discrete.any():
            for stratum, signals in strata.items():
                is_eligible[index.members[stratum]] = not stationary.has_time_course(signals)
                is_skewed[index.members[stratum]] = stationary.is_skewed(signals)

        def find_loop(carrier_index: int) -> stationary.Loop | None:
            carrier = index.carriers[carrier_index]
            if not is_eligible[carrier.row] or self.shape_bands[carrier_index].any():
                return None
            has_baseline = np.isfinite(self.baselines[carrier_index]).any()
            return stationary.find_loop(
                carrier.modes, can_be_noise=not (is_skewed[carrier.row] or has_baseline)
            )

        return parallel_map(find_loop, range(len(index.carriers)))

    def _shuffle_stratum(self, stratum: str, epoch: int) -> DonorOrder:
        rows = self.index.draw_order(stratum, make_rng(self.seed, "order", stratum, epoch))
        return DonorOrder.from_rows(rows, self.index.subjects)

    def generate(self, request: SampleRange, out: Array) -> Batch:
        index, plan, keys = self.index, self.orders.get_plan(request), request.derive_keys(self.seed)
        order, subject_keys = plan.rows, plan.derive_subject_keys(request, self.subject_seed)
        first, draws = order[request.indices % len(order)], draw_uniform(subject_keys, 3).T
        second = select_other_subjects(first, order, index.subjects, draws[0])
        excluded = np.where(second == NO_DONOR, first, second)
        third = select_other_subjects(excluded, order, index.subjects, draws[1])
        rows = np.stack([first, second, third], 1)
        choices = (draws[2] * index.carrier_candidates.shape[1]).astype(int)
        carrier_indices = index.carrier_candidates[first, choices]
        response = self.responses.get(request.stratum)
        chunk_size = max(1, MAX_MATRIX_VALUES // (len(index.centres) * out.shape[1] ** 2))
        for start in range(0, len(out), chunk_size):
            chunk = slice(start, start + chunk_size)
            signatures = self.perturbations.draw_signatures(rows[chunk], order, subject_keys[chunk])
            transforms = self._build_transforms(signatures, carrier_indices[chunk], subject_keys[chunk])
            for transform, key, sample in zip(transforms, keys[chunk], out[chunk], strict=True):
                self._synthesise_sample(transform, response, np.random.default_rng(key), sample)
        carriers = [index.carriers[carrier_index] for carrier_index in carrier_indices]
        carrier_rows = np.array([carrier.row for carrier in carriers], np.int64)
        rows = np.c_[carrier_rows, second, third, np.where(first == carrier_rows, NO_DONOR, first)]
        return Batch(
            request.stratum,
            out,
            lengths=np.array([carrier.modes.shape[2] for carrier in carriers], np.int64),
            rates=np.array([carrier.rate for carrier in carriers]),
            subjects=np.array([f"{key >> 16:012x}" for key in subject_keys.tolist()], object),
            donors=lookup_donors(index.training_indices, rows[:, : self.slot_count]),
            external_donors=lookup_donors(index.external_indices, rows[:, : self.slot_count]),
            targets=index.data.targets[carrier_rows] if index.data.target_kind == "number" else None,
        )

    def get_components(self, request: SampleRange) -> list[Component]:
        signals = self.index.data.signals
        batch = self.generate(request, np.empty((1, signals.channels, signals.lengths.max())))
        first, second = batch.donors[0, :2]
        if NO_DONOR in (first, second):
            return []
        original = self.index.carriers[self.index.training_indices.tolist().index(first)].values
        change = batch.to_signals()[0] - original
        return [(first, "recording", original), (second, "change towards the person", change)]

    def _build_transforms(
        self, target: Signatures, carrier_indices: Array, keys: Array
    ) -> list[SubjectTransform]:
        """Map each carrier's signature to `target`. Where `target` is NaN, the carrier's value is kept."""
        source = Signatures.from_sequence([self.index.carriers[index].signature for index in carrier_indices])
        field_pairs = zip(target, source, strict=True)
        target = Signatures(*(np.where(np.isnan(new), old, new) for new, old in field_pairs))
        traits, amplitudes, rotations = self.index.data.traits, target.size, None
        if self.recipe.symmetries:
            amplitudes = perturbation.shift_electrodes(amplitudes, traits, keys + np.uint64(4))
            rotations = perturbation.draw_rotations(traits, keys + np.uint64(5))
        log_gains = (amplitudes - source.size).clip(-MAX_LOG_GAIN, MAX_LOG_GAIN)
        for sample, index in enumerate(carrier_indices):  # a shape is scaled uniformly, and never sheared
            bands, drift_gains = self.shape_bands[index], log_gains[sample, -1]
            log_gains[sample, bands] = np.where(np.isnan(drift_gains), np.nan, compute_nanmean(drift_gains))
            target.pattern[sample, bands] = source.pattern[sample, bands]
        mixing = np.eye(source.size.shape[-1])  # M_b: whiten `source`, then apply the new pattern and gains
        if source.pattern.size:
            whitening = compute_matrix_exponential(-source.pattern)
            mixing = compute_matrix_exponential(target.pattern.astype(np.float32)) @ whitening
        output_scales, input_scales = np.exp(source.size + log_gains), np.exp(-source.size)
        mixing = np.nan_to_num(output_scales[..., None] * mixing * input_scales[..., None, :])
        sample_rotations = [None] * len(keys) if rotations is None else list(rotations)
        is_mirrored = self.can_mirror & (draw_uniform(keys + np.uint64(6), 1)[:, 0] < 0.5)
        levels = limit_levels(target.level, source, self.limits)
        columns = carrier_indices, levels, log_gains, mixing, sample_rotations, is_mirrored
        return list(map(SubjectTransform, *columns, strict=True))

    def _draw_carrier(self, carrier_index: int, rng: np.random.Generator) -> CarrierRecording:
        """Return the carrier, or a new realisation of it if it is stationary."""
        carrier, loop = self.index.carriers[carrier_index], self.loops[carrier_index]
        if loop is None or rng.random() > REALISATION_PROBABILITY:
            return carrier
        modes = stationary.draw_realisation(carrier.modes, loop, rng)
        # The DCT of a periodic signal depends on its phase, so the donor's block powers would distort it.
        centred, is_periodic = modes.sum(0), loop.quadrature is None
        powers = compute_block_powers(centred) if is_periodic else carrier.block_powers
        return carrier._replace(
            modes=modes,
            values=centred + carrier.signature.level[:, None].astype(modes.dtype),
            block_powers=powers,
        )

    def _synthesise_sample(
        self, transform: SubjectTransform, response: Array | None, rng: np.random.Generator, out: Array
    ) -> None:
        """Write one sample into `out`. The work is done by a few kernels, which release the GIL."""
        data, carrier = self.index.data, self._draw_carrier(transform.carrier_index, rng)
        baselines, (_, channel_count, length) = self.baselines[transform.carrier_index], carrier.modes.shape
        level = transform.level[:, None].astype(carrier.modes.dtype)
        mixed, is_varying = level.repeat(length, 1), np.isfinite(transform.log_gains[0])
        matrices = carrier.band_weights.T @ transform.mixing.reshape(len(carrier.band_weights), -1)
        matrix = (
            matrices.reshape(-1, channel_count, channel_count).swapaxes(0, 1).astype(mixed.dtype, order="C")
        )
        kernels.virtual.add_product(
            matrix.reshape(channel_count, -1), carrier.modes.reshape(-1, length), mixed
        )
        kernels.virtual.apply_soft_limits(carrier.values, mixed, self.limits, baselines)
        warped, times = self._warp_time(transform.carrier_index, mixed, response, rng)
        centres = self.index.centres / carrier.rate
        values = equalise_signal(warped, carrier.block_powers, transform.log_gains, centres)
        kernels.virtual.apply_soft_limits(warped, values, self.limits, baselines)
        values += np.where(np.isnan(baselines[0]), transform.level - values.mean(1, np.float64), 0)[:, None]
        if not is_varying.all():
            values[~is_varying] = carrier.signature.level[~is_varying, None]
        if transform.rotation is not None and (is_varying | data.discrete).all():
            pivot = level if data.traits.drawing else np.zeros_like(level)
            rotation, rotated = transform.rotation.astype(values.dtype), pivot.repeat(length, 1)
            kernels.virtual.add_product(rotation, values - pivot, rotated)
            if is_within_limits(rotated, self.limits):  # or clipping would flatten a static posture
                values = rotated
        channel_order = self.mirror if transform.is_mirrored else np.arange(channel_count)
        values[channel_order].clip(*self.limits[..., None].astype(values.dtype), out=out[:, :length])
        if data.discrete.any():
            out[data.discrete, :length] = carrier.discrete_values[:, np.rint(times).astype(int)]

    def _warp_time(
        self, carrier_index: int, values: Array, response: Array | None, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Return the warped `values` and the warp path. The evoked `response` is excluded from the warp."""
        length, carrier = values.shape[1], self.index.carriers[carrier_index]
        if not self.recipe.pace or (self.is_locked and response is None):
            return values, np.arange(length)
        signal_type = "shape" if self.shape_bands[carrier_index].any() else carrier.signal_type
        times, warped = draw_warp_path(length, self.recipe.pace, signal_type, rng), np.empty_like(values)
        if response is None:
            kernels.virtual.interpolate_lanczos(values, times, warped)
            return warped, times
        response = stretch_signal(response, length)
        kernels.virtual.interpolate_lanczos(values - response, times, warped)
        return warped + response, times
