import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.text import Text

import synth
from synth.artifacts.storage.reports import embed_checksum
from synth.cli.main import main
from synth.cohort.partitions import split_cohort
from synth.core.arrays import Batch, Modes
from synth.pipeline.datasets import plan_dataset
from synth.pipeline.job import configure_job
from synth.pipeline.synthesis import build_dataset
from synth.quality import measures, mode_plots, report, resynthesis
from synth.quality.figures import decimate_trace, render_png
from synth.quality.inputs import ReportInputs
from synth.quality.plots import real_beside_synthetic
from synth.quality.privacy import measure_privacy
from tests.builders import make_recording, make_tone_cohort

MARKUP = "<script>$\\oops{$"


def build_inputs(*overrides, cohort=None):
    job = configure_job(["decompose=emd", "recipe.per_class=24", *overrides])
    plan = plan_dataset(split_cohort(cohort or make_tone_cohort(per_class=12), job.split), job.synthesis)
    return ReportInputs(plan, build_dataset(plan, job.context), job.context)


def compute_measures(inputs):
    results = [
        *measures.measure_fidelity(inputs),
        *measures.measure_diversity(inputs),
        *measure_privacy(inputs)[0],
    ]
    return {measure.name: measure for measure in results}


def make_table_cohort():
    rng, cohort = np.random.default_rng(0), make_tone_cohort(channels=3)
    rows = (make_recording(f"r{n}", "ab"[n % 2], rng.normal(n % 2, 1, (3, 1)), rate=0.0) for n in range(40))
    return replace(cohort, recordings=tuple(rows), traits=replace(cohort.traits, kind="rows"))


@pytest.fixture
def skip_rendering(monkeypatch):
    """Build the figures without rasterising them, which takes most of the time of a report."""
    monkeypatch.setattr(report, "render_png", lambda figure: b"")


def list_images(page):
    return set(re.findall(r'alt="([^"]+)"', page))


def test_duplicates_have_chance_auc_and_zero_distance():
    results = compute_measures(build_inputs("recipe=duplicate"))
    assert results["Classifier's AUC"].synthetic == 0.5
    assert results["Spectral distance, dB"].synthetic == pytest.approx(0, abs=1e-9)
    assert (results["Exact copies"].synthetic, results["Exact copies"].reference) == (1, 0)
    assert results["Nearest recording, by waveform"].synthetic == 0
    assert results["Distinct"].synthetic == 0.25


def test_excerpt_distance_detects_time_shifted_donor():
    results = compute_measures(build_inputs("recipe=time_shift"))["Nearest recording, by excerpt"]
    assert results.synthetic < 0.1 * results.reference


def test_fidelity_measures_detect_strong_jitter():
    results = compute_measures(build_inputs("recipe=jitter", "recipe.sigma=1.0"))
    assert results["Classifier's AUC"].synthetic > 0.95 > results["Classifier's AUC"].reference
    assert results["Spectral distance, dB"].synthetic > 3 * results["Spectral distance, dB"].reference
    assert results["Squared MMD"].synthetic > 0.3 > abs(results["Squared MMD"].reference)
    assert results["Exact copies"].synthetic == 0


def test_discriminator_folds_share_no_subject(monkeypatch):
    cohort = make_tone_cohort(per_class=16)
    pairs = (replace(r, subject=f"s{number // 2}") for number, r in enumerate(cohort.recordings))
    inputs, halves, resynthesise = (
        build_inputs(cohort=replace(cohort, recordings=tuple(pairs))),
        [],
        resynthesis.resynthesise_subset,
    )

    def record_subjects(recipe, pool, indices, seed):
        halves.append({pool.cohort.recordings[index].subject for index in indices})
        return resynthesise(recipe, pool, indices, seed)

    monkeypatch.setattr("synth.quality.inputs.resynthesise_subset", record_subjects)
    measures.measure_fidelity(inputs)
    assert [len(half) for half in halves] == [4, 4]
    assert not halves[0] & halves[1]


def test_page_is_self_contained_and_escapes_user_text():
    cohort = make_tone_cohort(per_class=8)
    renamed = (replace(r, id=MARKUP + r.id, label=MARKUP + r.label) for r in cohort.recordings)
    traits = replace(cohort.traits, channels=(MARKUP, "y"), name=MARKUP, credit="A & B", licence="CC0")
    cohort = replace(cohort, recordings=tuple(renamed), traits=traits)
    page = report.render_report(build_inputs(cohort=cohort)).html
    assert "<script" not in page and "&lt;script&gt;" in page
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert {"a sample taken apart", "spectra by class", "donor use", "distance matrix"} < list_images(page)
    for sentence in ("not anonymous", "shows real recordings", "unseen real subjects", "A &amp; B", "CC0"):
        assert sentence in page
    assert page.count("n/a") == 1 + sum(part.count("n/a") for part in re.findall('base64,[^"]*', page))


@pytest.mark.parametrize(
    ("overrides", "sentence", "absent"),
    [
        (["split=all", "recipe=jitter"], "no unseen subjects", "assignment"),
        (["recipe=none"], "holds no samples", "donor use"),
        (["features=spectrogram", "features.when=after", "recipe=jitter"], "Squared MMD", "spectra by class"),
    ],
)
def test_page_explains_omitted_sections(skip_rendering, overrides, sentence, absent):
    page = report.render_report(build_inputs(*overrides)).html
    assert sentence in page
    assert absent not in list_images(page)


def test_table_page_is_deterministic(skip_rendering):
    first, second = (
        report.render_report(build_inputs("recipe=gaussian", cohort=make_table_cohort())).html.encode()
        for _ in range(2)
    )
    assert first == second
    assert b"Nearest recording, by features" in first and b"Spectral distance" not in first


def test_gallery_marks_simulated_cohort_and_plots_drawings():
    cohort = make_tone_cohort(per_class=3, lengths=(50, 50))
    cohort = replace(cohort, traits=replace(cohort.traits, simulated=True, drawing=True))
    values = np.arange(100, dtype=np.float32).reshape(1, 2, 50)
    figure = real_beside_synthetic(
        cohort, [Batch("slow", values, np.array([40]), np.ones(1), np.zeros((1, 1), int))]
    )
    assert "Simulated" in figure.get_suptitle()
    assert "real" not in {text.get_text() for text in figure.findobj(Text)}
    [drawn] = [axes for axes in figure.axes if axes.get_title() == "synthetic"]
    np.testing.assert_array_equal(drawn.lines[0].get_xydata().T, values[0, :, :40])


def test_decimation_preserves_spike():
    values = np.zeros(500_001)
    values[123_457] = 9
    seconds, drawn = decimate_trace(values, 1000)
    assert len(drawn) < 10_000
    assert seconds[drawn == 9] == pytest.approx([123.457], abs=0.2)


def test_mode_plots_accept_recording_without_modes():
    flat = Modes(np.zeros((0, 1, 9)), np.ones((1, 9)), np.zeros(0, bool))
    for figure in (
        mode_plots.plot_modes(flat, 1),
        mode_plots.plot_spectra(flat, 1),
        mode_plots.plot_distances([flat], [1], names=["a"]),
        mode_plots.plot_assignment([flat], [1], [np.zeros(0, int)], names=["a"]),
    ):
        assert render_png(figure).startswith(b"\x89PNG")


def test_report_command_uses_recorded_split(skip_rendering, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["make", "recipe=duplicate", "recipe.per_class=6", "split=all", "out=made"]) == 0
    assert main(["report", "dataset=made", "out=pages/made.html"]) == 0
    page = (tmp_path / "pages" / "made.html").read_text()
    assert "no unseen subjects" in page and "Simulated cohort" in page
    monkeypatch.setenv("IMFSYNTH_CACHE", str(tmp_path / "another"))
    assert main(["report", "made", "out=folder"]) == 0
    assert (tmp_path / "folder" / "report.html").read_text() == page
    monkeypatch.setattr(report, "render_png", render_png)
    assert main(["report", "made", "out=made.png"]) == 0
    assert (tmp_path / "made.png").read_bytes().startswith(b"\x89PNG")
    assert main(["report", "made", "out=made.pdf"]) == 1
    assert "Name a local .html, .json or .png file" in capsys.readouterr().err


def test_report_is_cached_until_its_inputs_change(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    drawn = []
    monkeypatch.setattr(
        report,
        "render_report",
        lambda inputs: (
            drawn.append(inputs)
            or SimpleNamespace(encode_files=lambda: {"report.html": embed_checksum(b"%d" % len(drawn))})
        ),
    )

    def run_report(*overrides):
        assert main(["report", "recipe=duplicate", "recipe.per_class=6", "out=page.html", *overrides]) == 0
        return int((tmp_path / "page.html").read_text().partition("<!--")[0])

    assert [run_report(*overrides) for overrides in ([], ["seed=1"], ["align=index"], [], ["workers=1"])] == [
        1,
        2,
        3,
        1,
        1,
    ]


@pytest.mark.parametrize("has_target", [True, False])
def test_report_treats_cohort_without_classes_as_one_group(skip_rendering, has_target):
    X, _, subjects = synth.example_cohort().to_arrays()
    target = {"target": np.unique(subjects, return_inverse=True)[1] * 1.5} if has_target else {}
    split = synth.split(synth.Cohort.from_arrays(X, None, subjects=subjects, rate=100, **target))
    copies = synth.report(split, synth.make(split, recipe="duplicate", per_class="2x")).measures
    assert copies.loc["Exact copies", "synthetic"] == 1
    assert copies.loc["Spectral distance, dB", "synthetic"] == pytest.approx(0, abs=1e-9)
    assert copies.loc["Classifier's AUC", "synthetic"] == 0.5
    page = synth.report(split, synth.make(split, per_class=12)).html
    assert "the cohort has no classes" in page
    assert {"a sample taken apart", "spectra by class", "donor use"} < list_images(page)


@pytest.mark.parametrize(
    ("low", "high", "fraction"), [(5, 11.1, 0), (5, 12.5, 1), (-0.3, 10, 1), (0.01, 10, 0)], ids=str
)
def test_out_of_range_follows_the_spread_and_sign_of_real_extremes(low, high, fraction):
    values = ([[0.05 + number / 2, 10 + number / 8]] for number in range(8))
    real = tuple(make_recording(f"r{number}", "a", item) for number, item in enumerate(values))
    training = replace(make_tone_cohort(channels=1), recordings=real)
    inputs = SimpleNamespace(
        training=training, samples=[make_recording("s", "a", [[low, high]])], held_out=()
    )
    assert measures._measure_out_of_range(inputs).synthetic == fraction
