"""llama-server's options where a name and a value are given apart: in presets and in variables."""

import re

from llamawright.agent.engines import flags
from llamawright.agent.engines.engine import Spelling

PREFIX = "LLAMA_ARG_"
# With those that `flags` knows, these are all the short names. Any other name is a long one.
LONG_NAMES = dict(
    pair.split("=")
    for pair in """
    m=model mu=model-url hf=hf-repo hfr=hf-repo hff=hf-file hft=hf-token dr=docker-repo
    mm=mmproj mmu=mmproj-url mmdev=mmproj-device no-mmproj=no-mmproj-auto
    n=n-predict s=seed l=logit-bias j=json-schema jf=json-schema-file r=reverse-prompt
    p=prompt f=file bf=binary-file e=escape sp=special bs=backend-sampling v=verbose to=timeout
    C=cpu-mask Cr=cpu-range Cb=cpu-mask-batch Crb=cpu-range-batch
    dev=device sm=split-mode ts=tensor-split mg=main-gpu fitt=fit-target fitc=fit-ctx
    cmoe=cpu-moe ncffn=n-cpu-ffn lzm=lazy-mode dio=direct-io ndio=no-direct-io nr=no-repack
    fa=flash-attn kvo=kv-offload nkvo=no-kv-offload kvu=kv-unified no-kvu=no-kv-unified
    cb=cont-batching nocb=no-cont-batching ag=agent no-ag=no-agent dt=defrag-thold
    sps=slot-prompt-similarity lcs=lookup-cache-static lcd=lookup-cache-dynamic
    md=model-draft hfd=hf-repo-draft hfrd=hf-repo-draft td=threads-draft tbd=threads-batch-draft
    Cd=cpu-mask-draft Crd=cpu-range-draft Cbd=cpu-mask-batch-draft devd=device-draft
    ctkd=cache-type-k-draft ctvd=cache-type-v-draft otd=override-tensor-draft
    cmoed=cpu-moe-draft ncmoed=n-cpu-moe-draft ngld=gpu-layers-draft
    """.split()  # noqa: SIM905
)
# Second long names, of the options for which the last flag does not simply win.
SYNONYMS = {
    "embedding": "embeddings",
    "rerank": "reranking",
    "ui": "webui",
    "ui-mcp-proxy": "webui-mcp-proxy",
    "log-verbose": "verbose",
    "spec-draft-cpu-moe": "cpu-moe-draft",
    "spec-draft-override-tensor": "override-tensor-draft",
}
# Every other variable is named after its flag.
NAMES_OF_VARIABLES = {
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
    jinja mmap direct-io warmup slots webui webui-mcp-proxy agent cors-credentials escape perf
    kv-unified kv-offload op-offload repack context-shift cont-batching mmproj-auto mmproj-offload
    cache-prompt cache-idle-slots prefill-assistant skip-chat-parsing reasoning-preserve
    show-timings log-jsonl log-prefix log-timestamps spec-draft-backend-sampling models-autoload
""".split()  # noqa: SIM905
OTHER_SWITCHES = """
    props swa-full cpu-moe cpu-moe-draft backend-sampling reuse-port offline special spm-infill
    ignore-eos check-tensors lora-init-without-apply log-disable verbose connect
""".split()  # noqa: SIM905
SWITCH_BY_ITS_NAME = re.compile(r"no-.*|.*-(default|spec)|(.*-)?allow-.*")
TAKING_ON_OR_OFF = ("flash-attn", "fit", "fit-print", "reasoning", "log-colors", "lazy-mode")
STATES = dict.fromkeys(("1", "true", "on", "enabled"), True)
STATES |= dict.fromkeys(("0", "false", "off", "disabled"), False)


def flag_for(key: str) -> str:
    """The flag that a variable's name, or a key of the presets, stands for."""
    if key.startswith(PREFIX):
        name = key.removeprefix(PREFIX).lower().replace("endpoint_", "").replace("_", "-")
        return f"--{NAMES_OF_VARIABLES.get(name, name)}"
    is_short = key not in LONG_NAMES and flags.setting_of((f"-{key}",))
    return f"-{key}" if is_short else f"--{LONG_NAMES.get(key, key)}"


def option_of(flag: str) -> str:
    """One name for all the spellings of an option, its opposite among them."""
    setting = flags.WITH_A_VALUE.get(flag)
    if setting and setting not in flags.SPECULATION_FAMILY:  # there, several options share one
        return setting
    name = _long_name(flag).removeprefix("no-")
    name = SYNONYMS.get(name, name)
    return name if name in WITH_AN_OPPOSITE or not _is_negative(flag) else _long_name(flag)


def is_a_switch(flag: str) -> bool:
    name = option_of(flag)
    is_listed = flag in flags.SWITCHES or name in WITH_AN_OPPOSITE or name in OTHER_SWITCHES
    return name not in TAKING_ON_OR_OFF and bool(is_listed or SWITCH_BY_ITS_NAME.fullmatch(name))


def flag_with(flag: str, value: str, written_as: str, notes: list[str]) -> Spelling:
    """Spell an option for a command. A switch is bare if on, and negated or absent if off."""
    name, is_on = _long_name(flag), STATES.get(value.lower())
    if name in TAKING_ON_OR_OFF or flags.WITH_A_VALUE.get(flag) in TAKING_ON_OR_OFF:
        return (flag, value if is_on is None else "on" if is_on else "off")
    if not is_a_switch(flag):
        if is_on is None or value.isdecimal() or flag in flags.WITH_A_VALUE:
            return (flag, value)
        outcome = "is taken for a switch" if is_on else "is left out, as a switch that is off"
        notes.append(f"{written_as} is not an option that the import knows, and {outcome}.")
    if is_on is None:
        notes.append(f"{written_as} is left out: `{value}` is neither on nor off to the engine.")
        return ()
    if is_on:
        return (flag,)
    if option_of(flag) not in WITH_AN_OPPOSITE:
        return ()
    return (f"--{name.removeprefix('no-')}" if _is_negative(flag) else f"--no-{name}",)


def _long_name(flag: str) -> str:
    name = flag.lstrip("-")
    return LONG_NAMES.get(name, name)


def _is_negative(flag: str) -> bool:
    return _long_name(flag).startswith("no-")
