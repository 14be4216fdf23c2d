"""From one invocation to a server in a host file. Whatever is not carried over gets a note."""

import json
import re
import shlex
from dataclasses import dataclass
from typing import Any

from llamawright.agent.engines import flags
from llamawright.agent.engines.engine import Spelling
from llamawright.agent.spec.door_spec import MODEL_NAME, loosely
from llamawright.config.consistency import UNSUPPORTED_FLAGS
from llamawright.config.name_rules import fault_in
from llamawright.config.starter import Json
from llamawright.importer import dialects, exposure, variables
from llamawright.importer.flag_reader import FlagReader
from llamawright.importer.invocation import Front, Invocation, listed
from llamawright.importer.words import MAYBE, UNKNOWN, unmarked

SIGNS = {"vulkan": r"vulkan|ggml_vk_", "hip": r"rocm|\bhip_|\bhsa_", "cuda": "cuda"}
DEVICE_FLAGS = ("-dev", "--device")
GPU_FLAGS = """
    gpu_layers cpu_moe_layers override_tensors -dev --device -ts --tensor-split -mg --main-gpu
    -sm --split-mode -cmoe --cpu-moe -fit --fit -fitt --fit-target -nkvo --kv-offload
    -ngld --gpu-layers-draft --n-gpu-layers-draft --spec-draft-ngl -devd --device-draft
""".split()  # noqa: SIM905
CPU_IMAGE = re.compile(
    r"((ggml-org|ggerganov)/llama\.cpp:(server|full)(-b\d+)?|llama-swap:(v\d+-)?cpu[\w-]*)(@.*)?$"
)
TOKEN_FLAGS = ("-hft", "--hf-token")
ADDING_UP = ("override_tensors", "load_mode", "--lora", "--lora-scaled", "--override-kv")


def backend_of(
    invocation: Invocation, groups: list[Spelling], engine: str, notes: list[str]
) -> str:
    values = {variables.meaning_of(group): " ".join(group[1:]) for group in groups}
    devices = " ".join(values.get(flag, "") for flag in DEVICE_FLAGS).strip()
    hides_the_cards = invocation.environment.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if values.get("gpu_layers") == "0" or devices == "none" or hides_the_cards:
        return "cpu"
    if invocation.backend == "cpu" or CPU_IMAGE.search(invocation.origin):
        return "cpu"
    placements = values.get("override_tensors", "")
    for evidence in (devices, invocation.origin, placements, " ".join(invocation.environment)):
        for backend, sign in SIGNS.items():
            if re.search(sign, evidence, re.IGNORECASE):
                return backend
    if invocation.backend:
        return invocation.backend
    unknown = [group for group in groups if group[0].startswith(UNKNOWN)]
    may_hide_flags = any(not group[0].startswith(MAYBE) for group in unknown)
    if may_hide_flags or values.keys() & GPU_FLAGS or re.search("intel|sycl", invocation.origin):
        return "auto"
    if engine == dialects.MAINLINE:
        notes.append("Nothing names a GPU. If your build used one unasked: `backend: auto`.")
    return "cpu"


@dataclass
class Imported:
    engine: str
    args: list[str]
    notes: list[str]
    backend: str
    block: dict[str, Any]  # as it is to be written
    front: Front | None = None


def translate(invocation: Invocation, engine: str | None = None) -> Imported:
    """Make a server of an invocation. Its flags tell the engine, unless one is given."""
    notes = list(invocation.notes)
    environment = variables.carried_over(invocation, notes)
    given = variables.groups_of(invocation, notes)
    groups = _keepable(given, notes)
    engine = engine or dialects.engine_of(invocation.origin, groups)
    groups = dialects.as_spelt_today(engine, groups, notes)

    own = [group for group in groups if group[0] not in exposure.FLAGS]
    reader = FlagReader(invocation, own, notes)
    block = reader.models()
    block |= exposure.address_of(invocation, given, engine, notes)
    backend = backend_of(invocation, given, engine, notes)
    block |= reader.settings(engine)
    block |= _wrapper_setting(invocation.wrapper, notes)
    if environment:
        block["environment"] = environment
        notes.append(f"{', '.join(environment)} is carried over in `environment`.")
    if invocation.idle_seconds:
        block["idle_unload"] = invocation.idle_seconds
    if invocation.front:
        block |= _at_the_door(invocation, notes)
    return Imported(
        engine=engine,
        args=list(flags.words_of(groups)),
        notes=[unmarked(note) for note in dict.fromkeys(notes)],
        backend=backend,
        block=block,
        front=invocation.front,
    )


def _at_the_door(invocation: Invocation, notes: list[str]) -> dict[str, Any]:
    """The keys `aliases`, `names` and `pinned`."""
    block: dict[str, Any] = {}
    if entries := _entries_of_names(invocation, notes):
        block["names"] = entries
    names = [
        name for name in dict.fromkeys(invocation.names) if name not in (invocation.name, *entries)
    ]
    if aliases := [name for name in names if re.fullmatch(MODEL_NAME, name)]:
        block["aliases"] = aliases
    if unfit := [name for name in names if name not in aliases]:
        notes.append(f"These names cannot be aliases; one can be the `alias`: {', '.join(unfit)}.")
    if invocation.is_pinned:
        block["pinned"] = "true"
    return block


def _entries_of_names(invocation: Invocation, notes: list[str]) -> dict[str, Any]:
    entries = {}
    for name, given in invocation.parameters.items():
        if not re.fullmatch(MODEL_NAME, name):
            notes.append(f"`{name}` cannot be a model's name, so its parameters are left out.")
            continue
        parameters = {
            key: value
            for key, value in given.items()
            if UNKNOWN not in json.dumps(value, ensure_ascii=False) and not fault_in(key, value)
        }
        if left_out := given.keys() - parameters.keys():
            notes.append(f"These parameters of `{name}` are left out: {listed(sorted(left_out))}.")
        # To the door, these two are one name.
        spelt = invocation.name if loosely(name) == loosely(invocation.name) else name
        entries[spelt] = {"parameters": Json(parameters)}
    if entries:
        notes.append("llama-swap forced its parameters. In `names`, a request's own come first.")
    return entries


def _keepable(groups: list[Spelling], notes: list[str]) -> list[Spelling]:
    """The flags that a host file can hold. Each of the others gets a note."""
    kept: list[Spelling] = []
    for group in groups:
        flag = group[0]
        text = " ".join(group)
        meaning = variables.meaning_of(group)
        if meaning.startswith("--api-key") or variables.ROUTER_FLAG.match(meaning):
            continue  # these have notes of their own
        if UNKNOWN in text and meaning not in ADDING_UP:  # it overrides an earlier one
            kept = [earlier for earlier in kept if variables.meaning_of(earlier) != meaning]
        if meaning in TOKEN_FLAGS:
            notes.append(f"{flag} is not copied: set $HF_TOKEN, or `hf_token`.")
        elif flag.startswith(MAYBE):
            notes.append(f"`{flag}` is left out, since it depends on a condition.")
        elif flag.startswith(UNKNOWN):
            notes.append(f"`{flag}` is left out, since it is not known. It may hold more flags.")
        elif UNKNOWN in text:
            notes.append(f"`{text}` is left out, since the value in it is not known.")
        elif flag in UNSUPPORTED_FLAGS:
            notes.append(
                f"`{text}` is left out: put a reverse proxy in front of the server for that."
            )
        elif not flag.startswith("-"):
            notes.append(f"`{text}` is left out, since it belongs to no flag.")
        else:
            kept.append(group)
    return kept


def _wrapper_setting(wrapper: list[str], notes: list[str]) -> dict[str, list[str]]:
    if not wrapper:
        return {}
    if UNKNOWN in "".join(wrapper):
        notes.append(f"`{' '.join(wrapper)}` is left out, since the value in it is not known.")
        return {}
    notes.append(
        f"`{shlex.join(wrapper)}` is carried over as `wrapper`; check that it suits the host."
    )
    return {"wrapper": wrapper}
