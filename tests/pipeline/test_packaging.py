"""The contents of the wheel, and the modules imported at startup."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
PACKAGE_DIRECTORIES = {
    "synth": "synth",
    "train": "train",
    "conf": "synth/conf",
    "hydra_plugins": "hydra_plugins",
}


def test_wheel_is_complete_and_runs_standalone(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for directory in PACKAGE_DIRECTORIES:
        shutil.copytree(
            CHECKOUT / directory, source / directory, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / name, source)
    expected = {
        f"{target}/{path.relative_to(source / directory).as_posix()}"
        for directory, target in PACKAGE_DIRECTORIES.items()
        for path in (source / directory).rglob("*")
        if path.is_file()
    }
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=source, check=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        assert expected <= set(wheel.namelist())
        wheel.extractall(site)
    script = "import synth.cli.main as m; assert 'site' in m.__file__;"
    script += "assert not m.main(['init']) + m.main(['check'])"
    (tmp_path / "project").mkdir()
    subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path / "project",
        env=os.environ | {"PYTHONPATH": str(site)},
        check=True,
    )


def list_imported_modules(*arguments):
    script = f"import sys, synth.cli.main as m; assert not m.main({list(arguments)}); print(*sys.modules)"
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    return set(process.stdout.split())


def test_help_imports_no_heavy_library():
    assert not list_imported_modules("--help") & {"numpy", "hydra", "pydantic", "rich"}


def test_unused_stage_imports_no_heavy_library(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "results/ids").mkdir(parents=True)
    (tmp_path / "results/ids/fit").write_text("unused\n")
    assert not list_imported_modules("stage", "fit") & {"numpy", "hydra", "pydantic"}
    assert (tmp_path / "results/recipe/unused.txt").exists()


def test_predict_imports_no_library_that_it_does_not_use(cohort_root, run_verb):
    run_verb("train", "recipe=none", "model.epochs=1", "out=run")
    modules = list_imported_modules("predict", "run", str(min(cohort_root.rglob("*.csv"))))
    assert not modules & {"torch", "sklearn", "xarray", "zarr", "pandera", "hydra", "numba.np.linalg"}


def test_cached_make_imports_no_heavy_library(cohort_root, run_verb):
    run_verb("make")
    heavy = {"torch", "pandas", "xarray", "zarr", "sklearn", "scipy.signal"}
    assert not list_imported_modules("make", "cohort=mine", "recipe.per_class=6") & heavy
