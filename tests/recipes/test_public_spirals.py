import numpy as np

import synth
from synth.quality.spiral import spiral_error
from tests.recipes.pools import collect_samples


def test_default_samples_of_real_spirals_are_novel_spirals(public_data):
    split = synth.split(synth.load_cohort("uci_spiral", root=public_data / "uci_spiral"))
    real, training = split.cohort.recordings, split.training.recordings
    samples, max_error = (
        collect_samples(synth.fit_recipe(split)),
        max(spiral_error(recording.values) for recording in real),
    )
    assert len(samples) == 200
    assert np.mean([spiral_error(xy) <= max_error for _, xy, _ in samples]) >= 0.95
    for _, xy, donors in samples:
        assert len({training[donor].subject for donor in donors}) >= 2
        assert all(
            np.abs(xy - recording.values).max() > 0.5 for recording in real if recording.length == xy.shape[1]
        )  # pixels
