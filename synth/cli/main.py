"""The `imfsynth` command: parse the arguments, run a verb, and print its output or one error message."""

import atexit
import gc
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from io import TextIOWrapper

import synth
from synth.cli.registry import list_verbs, load_verb
from synth.cli.verb import PlainVerb
from synth.core.progress import enable_progress
from synth.errors import InputError, redact_urls

_OVERRIDES_HELP = (
    "settings as KEY=VALUE, such as cohort=mine, recipe=jitter, recipe.per_class=200, model=ensemble, "
    "split=folds, seed=1, borrow=PACK or out=DIR. The manual's reference lists all keys. "
    "Give the path of a store or dataset to use the settings that it was made with."
)
_HELP_EPILOG = "Start with `imfsynth init DIR --from FOLDER`. `imfsynth COMMAND --help` lists the options."
# Imports and compilation allocate a million long-lived objects, which the default of 2,000 traverses often.
_GC_THRESHOLD = 200_000


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        gc.set_threshold(_GC_THRESHOLD)
        atexit.register(gc.freeze)  # skip the collection of every imported object at interpreter exit
    if isinstance(sys.stdout, TextIOWrapper) and sys.stdout.errors != "surrogateescape":
        sys.stdout.reconfigure(errors="replace")  # the code page of a Windows pipe lacks many characters
    try:
        with enable_progress():
            if text := _run_command(*(sys.argv[1:] if argv is None else argv)):
                print(redact_urls(text))
    except InputError as error:
        return _report_error(str(error))
    except BrokenPipeError:  # the consumer, such as `head`, closed the pipe
        pass
    except OSError as error:
        return _report_error(f"{error}. Check the path, its permissions and the free space.")
    except MemoryError:
        return _report_error("out of memory. Use shorter recordings, a lower rate or fewer workers.")
    except KeyboardInterrupt:
        return _report_error("interrupted. Run it again to resume from the cache.", exit_code=130)
    return 0


def _report_error(message: str, exit_code: int = 1) -> int:
    print(f"imfsynth: {redact_urls(message)}", file=sys.stderr)
    return exit_code


def _run_command(name: str = "--help", *arguments: str) -> str:
    if name in ("-h", "--help"):
        summaries = [f"  {verb:<10} {load_verb(verb).summary}" for verb in list_verbs()]
        return "\n".join(["usage: imfsynth COMMAND [KEY=VALUE ...]", "", *summaries, "", _HELP_EPILOG])
    if name == "--version":
        return synth.__version__
    verb = load_verb(name)
    parser = ArgumentParser(prog=f"imfsynth {name}", description=verb.summary)
    if isinstance(verb, PlainVerb):
        verb.add_arguments(parser)
        # `parse_intermixed_args` accepts a positional after an option, but does not support subcommands.
        parse_arguments = parser.parse_args if parser._subparsers else parser.parse_intermixed_args
        return verb.run(parse_arguments(arguments))
    parser.add_argument("overrides", nargs="*", help=_OVERRIDES_HELP)
    parser.add_argument("-m", "--multirun", action="store_true", help="run every combination of KEY=A,B,C")
    parser.add_argument("--cfg", action="store_true", help="print the configuration and exit")
    options = parser.parse_intermixed_args(arguments)

    from synth.config.compose import format_yaml
    from synth.pipeline.job import compose_job_config, configure_job

    if options.multirun:
        from synth.cli.sweep import format_sweep_configs, run_sweep

        return format_sweep_configs(options.overrides) if options.cfg else run_sweep(name, options.overrides)
    if options.cfg:
        return format_yaml(compose_job_config(options.overrides))
    return verb.run_job(configure_job(options.overrides))
