"""Reading an invocation's flags as the keys of a server's block."""

import re
from dataclasses import dataclass, fields
from typing import Any

from llamawright.agent.engines import flags
from llamawright.agent.engines.engine import Spelling
from llamawright.agent.spec import ServerSpec
from llamawright.importer import dialects, paths
from llamawright.importer.invocation import Invocation

FILE_VALUE = re.compile(r"(~|\.\.?)?/.*|.*\.(gguf|jinja2?|json|txt|gbnf)", re.DOTALL)
LISTS_FILES = re.compile(r"--(lora|control-vector)(-scaled)?")  # as FILE,FILE or FILE:SCALE,...
SPECULATION_SETTINGS = flags.FAMILIES[0]
# llama.cpp's own n-gram flags say more than our settings do, and its lengths do nothing without
# a type. So its speculation flags become settings only with one of these types.
EXPRESSIBLE_SPEC_TYPES = (("draft-mtp",), ("draft-simple",), ("none",))


@dataclass
class FlagReader:
    """Each method takes the flags that it understands out of `groups`. Call `settings` last."""

    invocation: Invocation
    groups: list[Spelling]
    notes: list[str]

    def models(self) -> dict[str, Any]:
        """The keys `model`, `draft` and `mmproj`."""
        hub_source = self._take("-hf", "-hfr", "--hf-repo") or ""
        hub_file = self._take("-hff", "--hf-file")
        path = self._take("-m", "--model")
        url = self._take("-mu", "--model-url")
        draft_path = self._take(*dialects.DRAFT_PATH_FLAGS)
        draft_hub_source = self._take(*dialects.DRAFT_HUB_FLAGS)
        projector_path = self._take("-mm", "--mmproj")
        projector_url = self._take("-mmu", "--mmproj-url")
        refuses_projector = self._take("--no-mmproj", "--no-mmproj-auto") is not None

        repository = hub_source.partition(":")[0]
        if hub_source and not (refuses_projector or projector_path or projector_url):
            self.notes.append(f"If the model can see, add `mmproj: hf:{repository}`.")

        sources = {}
        if hub_source:
            sources["model"] = f"hf:{repository}/{hub_file}" if hub_file else f"hf:{hub_source}"
        elif url:
            sources["model"] = url
        elif path:
            sources["model"] = self._on_host(path)
        else:
            sources["model"] = paths.PLACEHOLDER
            self.notes.append(
                "The command names no model that can be told. Put yours in place of CHANGE-ME."
            )

        if draft_hub_source:
            sources["draft"] = f"hf:{draft_hub_source}"
        elif draft_path:
            sources["draft"] = self._on_host(draft_path)

        if projector_url:
            sources["mmproj"] = projector_url
        elif projector_path:
            sources["mmproj"] = self._on_host(projector_path)
        return sources

    def settings(self, engine: str) -> dict[str, Any]:
        """The settings that the remaining flags stand for, and `args` for those that have none."""
        groups = [self._with_files_on_host(group) for group in self.groups]
        names = [field.name for field in fields(ServerSpec)]
        if not _speculation_fits_settings(engine, groups):
            names = [name for name in names if name not in SPECULATION_SETTINGS]
        jinja_by_default = engine != dialects.IK
        server = ServerSpec(model=(), jinja=jinja_by_default, args=flags.words_of(groups))
        server = flags.lifted(server, only=names)
        if any(", " in rule for rule in server.override_tensors):
            self.notes.append(
                "`override_tensors` has a space after a comma, "
                "which the engine takes as part of the pattern."
            )
        return _changed_settings(server)

    def _take(self, *spellings: str) -> str | None:
        """Remove a flag and return its last value: empty if it has none, None if it is absent."""
        taken = [group for group in self.groups if group[0] in spellings]
        self.groups = [group for group in self.groups if group[0] not in spellings]
        value = None
        for _flag, *words in taken:
            value = words[0] if words else ""
            if stray := words[1:]:
                self.notes.append(f"`{' '.join(stray)}` is left out, since it belongs to no flag.")
        return value

    def _with_files_on_host(self, group: Spelling) -> Spelling:
        """Give the paths on the host, where a flag that has no setting names files."""
        flag, *values = group
        if flags.setting_of(group) or not values:
            return group
        if LISTS_FILES.fullmatch(flag):
            items = [re.split(r"(?=:-?[\d.]+$)", item) for item in values[0].split(",")]
            value = ",".join("".join([self._on_host(path), *scale]) for path, *scale in items)
        elif FILE_VALUE.fullmatch(values[0]):
            value = self._on_host(values[0])
        else:
            return group
        self.notes.append(
            f"A system service's sandbox hides home folders and /tmp. Keep the file of {flag} "
            "elsewhere."
        )
        return (flag, value, *values[1:])

    def _on_host(self, path: str) -> str:
        return paths.on_host(path, self.invocation, self.notes)


def _speculation_fits_settings(engine: str, groups: list[Spelling]) -> bool:
    if engine == dialects.IK:
        return True
    types = [group[1:] for group in groups if group[0] == "--spec-type"]
    return len(types) == 1 and types[0] in EXPRESSIBLE_SPEC_TYPES


def _changed_settings(server: ServerSpec) -> dict[str, Any]:
    """The settings that differ from their defaults, as texts and lists."""
    changed = {}
    for name, default in vars(ServerSpec(model=())).items():
        value = getattr(server, name)
        if value != default:
            changed[name] = value if isinstance(value, tuple | str) else str(value).lower()
    return changed
