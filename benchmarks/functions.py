"""Print the CPU seconds of each public function on the current project's cohort, as JSON.

`benchmarks.commands` runs this file under each version, so it imports nothing from `benchmarks`. The
statements run in order, and a first call includes its imports. The arguments are a regular expression for the
statements to omit, and the number of calls.
"""

import json
import re
import sys
import time

import synth
import train

STATEMENTS = [
    "cohort = synth.load_cohort()",
    "synth.audit(synth.load_cohort())",
    "X, y, subjects = cohort.to_arrays()",
    "synth.Cohort.from_arrays(X, y, subjects=subjects, rate=rate, distinct_subjects=True)",
    "split = synth.split(synth.load_cohort())",
    "modes = synth.decompose(cohort.recordings[0].values, rate=rate)",
    "synth.instantaneous(modes)",
    "synth.plot_hilbert_spectrum(synth.hilbert_spectrum(modes))",
    "store = synth.decompose_cohort(synth.load_cohort())",
    "synth.augment(X, y, subjects=subjects, rate=rate)",
    "synth.augment(X, y, recipe='jitter')",
    "synth.RecipeSampler().fit_resample(X[:, 0, :50], y)",
    "fitted = synth.fit_recipe(split)",
    "list(synth.FreshSamples(fitted))",
    "data = synth.make(split)",
    "synth.make(split, out=f'api/dataset{repeat}')",
    "synth.open('api/dataset1')['signal'].values",
    "synth.verify('api/dataset1')",
    "synth.export_dataset(data, f'api/files{repeat}')",
    "synth.pack(store, f'api/store{repeat}.zip')",
    "synth.pseudonyms(cohort.subjects)",
    "synth.withdraw(store, cohort.subjects[:1], f'api/remaining{repeat}')",
    "private = synth.make(split, recipe='private', epsilon=8, seed=repeat)",
    "synth.release_dataset(private, f'api/release{repeat}', split=split)",
    "synth.read_ledger()",
    "synth.report(split, data)",
    "run = train.fit(split, data)",
    "run = train.load(run.save(f'api/run{repeat}'))",
    "run.predict_proba(X)",
    "run.predict_timeline(X)",
    "run.score(cohort)",
    "run.adapt(cohort)",
    "train.compare(run)",
    "train.study(cohort, repeats=2, curve=False, processes=1)",
]


def measure_cpu_seconds(statement, names):
    start = time.process_time()
    try:
        exec(statement, names)
    except (AttributeError, NameError, TypeError, synth.InputError) as error:  # the version lacks the feature
        print(f"{statement}: {error}", file=sys.stderr)
        return None
    return time.process_time() - start


def main(skipped_pattern, repeat_count):
    names = {"synth": synth, "train": train, "rate": synth.load_cohort(cache=True).recordings[0].rate}
    seconds = {}
    for statement in STATEMENTS:
        if not re.search(skipped_pattern, statement):
            seconds[statement] = []
            for repeat in range(1, repeat_count + 1):
                names["repeat"] = repeat
                seconds[statement].append(measure_cpu_seconds(statement, names))
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
