"""An invocation's environment: the variables that stand for flags, and the rest."""

import re

from llamawright.agent.engines import flags
from llamawright.agent.engines.engine import Spelling
from llamawright.config.consistency import IDENTIFIER
from llamawright.config.importing.words import UNKNOWN

PREFIX = "LLAMA_ARG_"
SECRET = re.compile(r"KEY|TOKEN(?!S)|SECRET|PASSW", re.IGNORECASE)
OURS_TO_SET = ("PATH", "HOME", "LD_LIBRARY_PATH", "LLAMA_CACHE", "HF_HOME")
# Every other variable is named after its flag.
OTHER_NAMES = {
    "batch": "batch-size",
    "ubatch": "ubatch-size",
    "n-parallel": "parallel",
    "checkpoint-min-spacing-nt": "checkpoint-min-step",
    "rope-scaling-type": "rope-scaling",
    "fit-estimate": "fit-print",
    "static-path": "path",
    "think": "reasoning-format",
    "think-budget": "reasoning-budget",
    "think-budget-message": "reasoning-budget-message",
    "spec-draft-hf-repo": "hf-repo-draft",
    "spec-draft-cache-type-k": "cache-type-k-draft",
    "spec-draft-cache-type-v": "cache-type-v-draft",
}
# Switches that `--no-NAME` turns off.
WITH_AN_OPPOSITE = """
    jinja mmap slots ui webui kv-unified kv-offload repack context-shift cont-batching
    mmproj-auto mmproj-offload perf cache-prompt cache-idle-slots prefill-assistant show-timings
""".split()  # noqa: SIM905
OTHER_SWITCHES = """
    props swa-full cpu-moe backend-sampling reuse-port offline skip-chat-parsing
    log-prefix log-timestamps
""".split()  # noqa: SIM905
ON = ("1", "true", "on", "enabled")
OFF = ("0", "false", "off", "disabled")


def split_environment(
    environment: dict[str, str], notes: list[str]
) -> tuple[dict[str, str], list[Spelling]]:
    """Return the variables to keep, and the flags that others stand for. The rest get a note."""
    kept = {}
    groups = []
    for name, value in environment.items():
        if SECRET.search(name):
            notes.append(f"${name} is not copied, since a host file holds no secret.")
        elif name.startswith(PREFIX):
            if group := _as_flag(name, value, notes):
                groups.append(group)
        elif UNKNOWN in value:
            notes.append(f"${name} is left out: its value is not known.")
        elif name in OURS_TO_SET or not IDENTIFIER.fullmatch(name):
            notes.append(f"${name} is left out: the new server has no use for it.")
        else:
            kept[name] = value
    return kept, groups


def _as_flag(variable: str, value: str, notes: list[str]) -> Spelling | None:
    name = variable.removeprefix(PREFIX).removeprefix("ENDPOINT_")
    name = name.lower().replace("_", "-")
    return flag_with(f"--{OTHER_NAMES.get(name, name)}", value, f"${variable}", notes)


def flag_with(flag: str, value: str, written_as: str, notes: list[str]) -> Spelling | None:
    """Spell a flag whose value was given apart from it, as even a switch's is there."""
    name = flag.lstrip("-")
    is_switch = (
        flag in flags.SWITCHES
        or name in WITH_AN_OPPOSITE
        or name in OTHER_SWITCHES
        or name.startswith("no-")
    )
    if not is_switch or name in ("flash-attn", "fa"):
        return (flag, value)
    if value.lower() in ON:
        return (flag,)
    if value.lower() in OFF:
        return (f"--no-{name}",) if name in WITH_AN_OPPOSITE else None
    notes.append(f"{written_as} is left out, since `{value}` is neither on nor off to the engine.")
    return None
