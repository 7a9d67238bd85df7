"""The base class and the registry of plug-ins, both built-in and from entry points."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.metadata import entry_points
from pathlib import Path
from pkgutil import resolve_name
from types import CodeType
from typing import Any, ClassVar, cast

from synth.core.hashing import compute_digest, compute_file_digest
from synth.core.settings import Settings
from synth.errors import InputError, suggest_name

type Choice = Any  # a name, a mapping of `name` and settings, a plug-in, or its class


class Plugin(Settings):
    """An algorithm together with its settings."""

    name: str = ""

    # Part of every id. Increment it whenever the same settings would give different values.
    revision: ClassVar[int] = 1

    def dump_settings(self) -> dict[str, Any]:
        """Return the settings as JSON values, from which `Registry.build_plugin` rebuilds this plug-in."""
        return self.model_dump(mode="json")

    def get_explicit_settings(self) -> dict[str, Any]:
        """Return the fields that the caller set, without serialising them."""
        return {name: getattr(self, name) for name in self.model_fields_set}

    def get_identity(self) -> dict[str, Any]:
        """Return the settings and the version, which an id hashes."""
        return {"settings": self.dump_settings(), "revision": self.get_version()}

    @classmethod
    def get_version(cls) -> int | list[Any]:
        """Return `revision`, with a digest of any third-party code, which may change without a revision."""
        packages = {base.__module__.partition(".")[0] for base in cls.__mro__ if issubclass(base, Plugin)}
        digests = [_hash_package(package) for package in sorted(packages - {"synth", "train"})]
        if "__main__" in packages:  # a notebook has no source file to hash
            bases = [base for base in cls.__mro__ if base.__module__ == "__main__"]
            members = [member for base in bases for member in vars(base).values()]
            digests.append(compute_digest(list(map(extract_bytecode, members))))
        return [cls.revision, *digests] if digests else cls.revision


def extract_bytecode(member: Any) -> list[Any]:
    """Return the instructions, names and constants of a function as JSON values; [] for any other object."""
    code = getattr(member, "__code__", member)
    if not isinstance(code, CodeType):
        return []
    constants = [
        extract_bytecode(value) or repr(sorted(map(repr, value)) if isinstance(value, frozenset) else value)
        for value in code.co_consts
    ]
    return [code.co_code.hex(), code.co_names, constants]


@cache
def _hash_package(package: str) -> str:
    """Hash the source files of `package`, and the version of each distribution that registers it."""
    module = sys.modules.get(package)
    paths = [path for root in getattr(module, "__path__", ()) for path in sorted(Path(root).rglob("*.py"))]
    paths = paths or [Path(getattr(module, "__file__", None) or "")]
    versions = {
        point.dist.version
        for point in entry_points()
        if point.group.startswith("imfsynth.") and point.dist and point.module.partition(".")[0] == package
    }
    return compute_digest(sorted(versions), [compute_file_digest(path) for path in paths if path.is_file()])


@dataclass(eq=False)
class Registry[P: Plugin]:
    """The subclasses of `base` by name. A class is imported on first use."""

    base: type
    key: str  # the configuration key that selects a plug-in
    group: str  # the entry-point group
    built_in: Mapping[str, str]  # name -> "module:class"
    # Returns the settings for a (key, name) that no class has, such as a file in conf/, or None.
    find_preset: Callable[[str, str], Mapping[str, Any] | None] | None = None
    _registered: dict[str, type[P]] = field(default_factory=dict, init=False)

    @cached_property
    def _installed(self) -> dict[str, str]:
        return {point.name: point.value for point in entry_points(group=self.group)}

    def list_names(self) -> list[str]:
        return sorted({*self.built_in, *self._installed})

    def load_class(self, name: str) -> type[P]:
        target = self.built_in.get(name) or self._installed.get(name)
        if target is None and name not in self._registered:
            raise InputError(f"{self.key}={name} is unknown. {suggest_name(name, self.list_names())}")
        return resolve_name(target) if target else self._registered[name]

    def build_plugin(
        self, choice: Choice, *, key: str | None = None, overrides: Mapping[str, Any] | None = None
    ) -> P:
        """Instantiate `choice` with `overrides`. Error messages use `key` instead of `self.key`, if set."""
        key, overrides = key or self.key, overrides or {}
        if isinstance(choice, Plugin | type):
            plugin_class = cast(type[P], choice if isinstance(choice, type) else type(choice))
            settings = {} if isinstance(choice, type) else choice.get_explicit_settings()
            name = self._register_class(plugin_class)
            return plugin_class.from_mapping({**settings, "name": name, **overrides}, key=key)
        if isinstance(choice, str):
            choice = {"name": choice}
        if not isinstance(choice, Mapping) or "name" not in choice:
            raise InputError(f"{key} has no name. Add `name:` with one of: {', '.join(self.list_names())}.")
        name, settings = str(choice["name"]), {**choice, **overrides}
        has_class = name in self.built_in or name in self._installed
        if not has_class and self.find_preset and (preset := self.find_preset(self.key, name)):
            settings = {**preset, **settings, "name": preset.get("name", name)}
        return self.load_class(str(settings["name"])).from_mapping(settings, key=key)

    def _register_class(self, plugin_class: type[P]) -> str:
        """Return the name of `plugin_class`. Without an entry point it is registered for this process."""
        name = plugin_class.__name__
        if not issubclass(plugin_class, self.base):
            raise InputError(f"{self.key}={name} is not a subclass of {self.base.__name__}.")
        names = {target: name for name, target in {**self._installed, **self.built_in}.items()}
        if (target := f"{plugin_class.__module__}:{plugin_class.__qualname__}") in names:
            return names[target]
        if name in names.values():
            name += "_"
        self._registered[name] = plugin_class
        return name
