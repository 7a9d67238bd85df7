"""The methods paragraph of a study, generated from the settings that its runs record."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from synth.errors import format_range
from train.evaluation.predictions import OVERALL, Item
from train.studies.arms import DUPLICATE, NONE, Arm, LearningCurves, find_shared_settings

_PREPARATION_KEYS = ("channels", "rate", "prepare", "window", "hop", "stretch", "balance", "where")
# A reference is cited if the name of a plug-in ends with its key.
_REFERENCES = {
    "memd": "Rehman N, Mandic DP. Multivariate empirical mode decomposition. Proc R Soc A "
    "2010;466:1291-1302.",
    "emd": "Huang NE et al. The empirical mode decomposition and the Hilbert spectrum for nonlinear and "
    "non-stationary time series analysis. Proc R Soc Lond A 1998;454:903-995.",
    "bilstm": "Graves A, Schmidhuber J. Framewise phoneme classification with bidirectional LSTM and other "
    "neural network architectures. Neural Networks 2005;18:602-610.",
    "minirocket": "Dempster A, Schmidt DF, Webb GI. MiniRocket: a very fast (almost) deterministic transform "
    "for time series classification. KDD 2021:248-257.",
}
_HOLM_REFERENCE = (
    "Holm S. A simple sequentially rejective multiple test procedure. Scand J Stat 1979;6:65-70."
)


class _Wording(NamedTuple):
    """The parts of the paragraph that depend on the kind of target."""

    describe_subjects: Callable[[Sequence[Item]], str]
    model: str
    pooling: str
    intervals: str
    references: tuple[str, ...]


def _describe_classes(items: Sequence[Item]) -> str:
    sizes = sorted(Counter(label for _, label in {(item.subject, item.label) for item in items}).items())
    return f"The tested subjects were, by class: {', '.join(f'{label} {size}' for label, size in sizes)}."


def _describe_targets(items: Sequence[Item]) -> str:
    targets = format_range((item.target or 0.0 for item in items), 4)
    return (
        f"The {len({item.subject for item in items})} tested subjects had targets of {targets}. The baseline "
        "predicted the mean of the training subjects, and agreement was assessed after Bland and Altman."
    )


_WORDING = {
    "class": _Wording(
        _describe_classes,
        "classifier",
        "Each subject got one vote, from the mean of their probabilities.",
        "Those of single scores had Wilson's form",
        (
            "Wilson EB. Probable inference, the law of succession, and statistical inference. "
            "J Am Stat Assoc 1927;22:209-212.",
        ),
    ),
    "number": _Wording(
        _describe_targets,
        "regressor",
        "Each subject was scored once, by the mean of their predictions.",
        "Those of errors and of 1 - R² were formed on a log scale",
        (
            "Bland JM, Altman DG. Statistical methods for assessing agreement between two methods of "
            "clinical measurement. Lancet 1986;1:307-310.",
        ),
    ),
}


def compose_methods(arms: Sequence[Arm], curves: LearningCurves) -> list[str]:
    """Return the paragraph, followed by its references."""
    runs, shared = [run for arm in arms for run in arm.runs.values()], find_shared_settings(arms)
    wording = _WORDING[arms[0].objective.target_kind]
    cohort = f"We analysed the cohort {shared.get('cohort.name', '')}".strip()
    credit = f" ({shared['cohort.credit']})" if "cohort.credit" in shared else ""
    sentences = [
        f"{cohort}{credit} with imfsynth {' and '.join(sorted({run.version for run in runs}))}.",
        wording.describe_subjects([item for run in runs for item in run.votes.items]),
    ]
    if preparation := _format_section(shared, "cohort", _PREPARATION_KEYS):
        sentences.append(f"Recordings were prepared with {preparation}.")
    sentences.append(
        f"The cohort was split {format_range(len(arm.group_by_split()) for arm in arms)} times by "
        f"`{shared.get('split.name', 'several rules')}` ({_format_section(shared, 'split')}), and each model "
        f"was trained on {format_range(round(arm.training_subjects) for arm in arms)} subjects. "
        f"The {wording.model} was {shared.get('model.name', 'varied')} ({_format_section(shared, 'model')})."
    )
    if "features.name" in shared:
        sentences.append(f"Features were computed ({_format_section(shared, 'features')}).")
    if varied := sorted({key for arm in arms for key, _ in arm.setup} - shared.keys()):
        sentences.append(f"Runs differed in {', '.join(varied)}.")
    recipes = {arm.name: _format_settings(arm.method, "recipe.") for arm in arms if not arm.is_control}
    sentences += [f"Synthetic samples were made by {name} ({text})." for name, text in recipes.items()]
    for control, samples in ((NONE, "no synthetic samples"), (DUPLICATE, "as many plain copies")):
        if any(arm.recipe == control for arm in arms):
            sentences.append(f"The control `{control}` had {samples}.")
    if sizes := sorted({round(point.training_subjects) for curve in curves.values() for point in curve}):
        size_list = ", ".join(map(str, sizes))
        count = min(len(point.runs) for curve in curves.values() for point in curve)
        training = f"A learning curve trained on {size_list} subjects in {count} of the repeats"
        sentences.append(f"{training}, and tested the same ones.")
    if all(len(run.votes.items) == len(run.statistics[OVERALL].subjects) for run in runs):
        sentences.append(wording.pooling)
    else:
        sentences.append("Recordings or windows were scored, weighted so that each subject counted equally.")
    sentences.append(
        "The 95% intervals came from each subject's influence on the mean over the splits, with an allowance "
        f"for the choice of training set. {wording.intervals}, and p-values were adjusted by Holm's method."
    )
    plugins = {value for arm in arms for key, value in (*arm.setup, *arm.method) if key.endswith(".name")}
    cited = [text for name, text in _REFERENCES.items() if any(plugin.endswith(name) for plugin in plugins)]
    return [" ".join(sentences), *sorted([*cited, *wording.references, _HOLM_REFERENCE])]


def _format_settings(settings: Iterable[tuple[str, str]], prefix: str) -> str:
    return ", ".join(
        f"{key.removeprefix(prefix)}={value}"
        for key, value in settings
        if value not in ("None", "null") and key != f"{prefix}name"
    )


def _format_section(settings: Mapping[str, str], section: str, keys: Sequence[str] = ()) -> str:
    """Format the settings under `section`, restricted to `keys` if any are given."""
    prefixes = tuple(f"{section}.{key}." for key in keys) or f"{section}."
    selected = [(key, value) for key, value in settings.items() if f"{key}.".startswith(prefixes)]
    return _format_settings(selected, f"{section}.")
