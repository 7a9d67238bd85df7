"""`python -m docs.generate` writes the reference from the code: commands, keys and Python."""

import ast
import inspect
import json
import re
from contextlib import redirect_stdout, suppress
from functools import cache
from io import StringIO
from os import environ
from pathlib import Path
from textwrap import dedent
from unittest.mock import patch

import synth
import train
from synth.cli.main import main
from synth.cli.registry import list_verbs
from synth.cohort.channels.sensors import SensorSettings
from synth.cohort.readers.base import READERS
from synth.cohort.readers.settings import Events, Manifest
from synth.cohort.settings import CohortSettings
from synth.cohort.steps import STEPS
from synth.config.project import get_packaged_conf_directory
from synth.core.settings import Settings
from synth.pipeline.job import Job
from synth.pipeline.resolution import REGISTRIES
from train.models.base import MODELS

REFERENCE_DIRECTORY = Path(__file__).with_name("reference")
NOTE = "<!-- Written by `python -m docs.generate`. Edit the code instead. -->"
GROUPS = {"cohort.reader": READERS, "cohort.prepare": STEPS, **REGISTRIES, "model": MODELS}
INTERNAL = {"name", "asked", "like"}


def render_commands():
    def render_help(*verb):
        with patch.dict(environ, COLUMNS="100"), redirect_stdout(text := StringIO()), suppress(SystemExit):
            main([*verb, "--help"])
        return f"```text\n{text.getvalue().strip()}\n```"

    yield from ("# Commands", render_help())
    for verb in list_verbs():
        yield from (f"## {verb}", render_help(verb))


@cache
def read_field_comments(settings_class):
    """Return each field's trailing comment, preceded by the comment lines directly above it."""
    lines, comments = dedent(inspect.getsource(settings_class)).splitlines(), {}
    for node in ast.parse("\n".join(lines)).body[0].body:
        if isinstance(node, ast.AnnAssign):
            trailing, first = (
                lines[node.end_lineno - 1].encode()[node.end_col_offset :].decode(),
                node.lineno - 1,
            )
            while lines[first - 1].lstrip().startswith("#"):
                first -= 1
            words = [line.strip().lstrip("# ") for line in (*lines[first : node.lineno - 1], trailing)]
            comments[node.target.id] = " ".join(
                word for word in words if word and not word.startswith("type:")
            )
    return comments


def describe_field(settings_class, field):
    bases = (base for base in settings_class.__mro__ if issubclass(base, Settings))
    text = next(filter(None, (read_field_comments(base).get(field) for base in bases)), "")
    text = text if re.match(r"\w+[._]\w", text) else text[:1].upper() + text[1:]  # a key keeps its case
    return text.removesuffix(".") + "." if text else ""


def render_settings_table(settings_class, *, exclude=()):
    def format_default(field):
        value = field.get_default(call_default_factory=True)
        return "required" if field.is_required() else f"`{json.dumps(value, default=str)}`".replace('"', "")

    rows = [
        f"| `{name}` | {format_default(field)} | {describe_field(settings_class, name)} |"
        for name, field in settings_class.model_fields.items()
        if name not in (*INTERNAL, *exclude)
    ]
    return "\n".join(["| key | default | meaning |", "|---|---|---|", *rows]) if rows else ""


def render_keys():
    yield "# Keys"
    yield "`GROUP=NAME` chooses an option, and `GROUP.KEY=VALUE` changes one of its settings."
    yield from (
        "## Top level",
        f"```yaml\n{(get_packaged_conf_directory() / 'config.yaml').read_text().strip()}\n```",
    )
    yield render_settings_table(Job, exclude=(*REGISTRIES, "cohort", "model"))
    yield from ("## cohort", render_settings_table(CohortSettings))
    for name, settings_class in {"manifest": Manifest, "events": Events, "sensors": SensorSettings}.items():
        yield from (f"### cohort.{name}", render_settings_table(settings_class))
    for group, registry in GROUPS.items():
        yield f"## {group}"
        if group == "cohort.reader":
            yield "A reader's keys go under `cohort.options`."
        if shared_table := render_settings_table(registry.base):
            yield from ("Every option has these keys.", shared_table)
        for name in sorted(registry.built_in):
            settings_class = registry.load_class(name)
            yield from (f"### {group}={name}", inspect.cleandoc(settings_class.__doc__ or ""))
            yield render_settings_table(settings_class, exclude=registry.base.model_fields)
        presets = (path for path in sorted((get_packaged_conf_directory() / group).rglob("*.yaml")))
        for path in presets:
            if (
                name := path.relative_to(get_packaged_conf_directory() / group).with_suffix("").as_posix()
            ) not in registry.built_in:
                yield from (f"### {group}={name}", f"```yaml\n{path.read_text().strip()}\n```")
    for group in ("experiment", "study"):
        yield f"## {group}"
        for path in sorted((get_packaged_conf_directory() / group).glob("*.yaml")):
            yield from (f"### {group} {path.stem}", f"```yaml\n{path.read_text().strip()}\n```")


def render_docstring(member):
    """Convert a numpydoc docstring to Markdown."""
    summary, *sections = re.split(r"(?m)^(\w+)\n-+\n", inspect.getdoc(member) or "")
    yield summary.strip()
    for title, text in zip(sections[::2], sections[1::2], strict=True):
        entries = (entry.partition("\n") for entry in re.split(r"\n(?=\S)", text.strip()))
        items = "\n".join(
            f"- `{name}`: {' '.join(description.split())}".rstrip(": ") for name, _, description in entries
        )
        yield from (f"**{title}**", f"```pycon\n{text.strip()}\n```" if title == "Examples" else items)


def render_signature(name, member):
    parameters = (
        parameter
        for parameter in inspect.signature(member).parameters.values()
        if parameter.name not in ("self", "cls")
    )
    signature = inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])
    return f"```text\n{name}{signature}\n```"


def render_python():
    yield "# Python"
    for package in (synth, train):
        for name in sorted(package.__all__, key=str.casefold):
            if not callable(member := getattr(package, name)):
                continue
            yield f"## {package.__name__}.{name}"
            yield from [render_signature(name, member)] if inspect.isfunction(member) else []
            yield from render_docstring(member)
            for attribute in sorted(vars(member)) if inspect.isclass(member) else ():
                method = getattr(member, attribute, None)
                if attribute[0] != "_" and inspect.isfunction(method) and "\n" in (method.__doc__ or ""):
                    yield from (
                        f"### {name}.{attribute}",
                        render_signature(attribute, method),
                        *render_docstring(method),
                    )


def render_pages():
    return {
        f"{name}.md": "\n\n".join(filter(None, [NOTE, *render()])) + "\n"
        for name, render in {
            "commands": render_commands,
            "keys": render_keys,
            "python": render_python,
        }.items()
    }


if __name__ == "__main__":
    for name, text in render_pages().items():
        (REFERENCE_DIRECTORY / name).write_text(text, encoding="utf-8", newline="\n")
