"""The disk cache of compiled functions."""

import os
import runpy
import subprocess
import sys

import pytest

SOURCE = """
from synth.core.compilation import cached_njit, define_kernel

@{}
def increment(value):
    return value + 1
"""


@pytest.mark.parametrize("decorator", ["cached_njit()", "define_kernel"])
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_empty_cache_file_is_compiled_again(tmp_path, monkeypatch, suffix, decorator):
    def count_cache_hits():
        function = runpy.run_module("increments")["increment"]
        assert function(1) == 2
        return sum(function.stats.cache_hits.values())

    (tmp_path / "increments.py").write_text(SOURCE.format(decorator))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("synth.core.compilation._hash_kernel_sources", lambda package: "")
    assert count_cache_hits() == 0
    [path] = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(b"")
    assert [count_cache_hits(), count_cache_hits()] == [0, 1]


def test_concurrent_processes_compile_a_kernel_once(tmp_path):
    (tmp_path / "package").mkdir()
    (tmp_path / "package/increments.py").write_text(SOURCE.format("define_kernel"))
    code = "from package.increments import increment as f; print(f(1), sum(f.stats.cache_hits.values()))"
    options = {
        "cwd": tmp_path,
        "env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")},
        "text": True,
    }
    processes = [
        subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, **options) for _ in range(2)
    ]
    assert sorted(process.communicate()[0] for process in processes) == ["2 0\n", "2 1\n"]
