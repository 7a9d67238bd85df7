import pytest

from synth.cli.main import main


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """A function that runs `imfsynth` in tmp_path, and returns stdout or, with `fails=True`, stderr."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, fails=False):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        assert status == fails, captured.err
        return captured.err if fails else captured.out

    return run_command
