"""Which engine a command was written for, and the same command as that engine spells it today."""

import re
import shlex
from dataclasses import replace

from llamawright.agent.engines import arguments, engine_named, flags
from llamawright.agent.engines.engine import Spelling
from llamawright.agent.spec import ModelSource, ServerSpec

MAINLINE, IK = "llama.cpp", "ik_llama.cpp"
ONLY_IK = re.compile(
    r"(-fmoe|--fused-moe|-no-fmoe|--no-fused-moe|-rtr|--run-time-repack|-mla|--mla-use|-amb|--attention-max-batch|-ser"
    r"|--smart-expert-reduction|-muge|-mqkv|-ger|-thp|-mtp|-no-fa|-khad|-vhad|-smgs|-sas|-cuda|-gr|--spec-autotune"
    r"|--swa-compress|--fit-margin|--ctx-checkpoints-interval)( .*)?"
    r"|--spec-type (mtp|draft|dflash|suffix)(:.*)?|--spec-type \S+:.*|(-sm|--split-mode) graph|-ct[kv] (q6_0|q8_KV)"
)
OLD_LENGTHS = r"--draft(-n|-max|-min|-n-min)?|--spec-ngram-size-[nm]"
OUTDATED = {
    MAINLINE: re.compile(rf"{OLD_LENGTHS}|--(no-)?mmap|--mlock|--spec-type mtp"),
    IK: re.compile(rf"{OLD_LENGTHS}|--draft-p-min|-mtp|--multi-token-prediction"),
}
DRAFT_FLAGS = ("-md", "--model-draft", "--spec-draft-model", "-hfd", "-hfrd", "--hf-repo-draft", "--spec-draft-hf")
RENAMED = {
    MAINLINE: {"-cpent": "--checkpoint-min-step", "--checkpoint-every-n-tokens": "--checkpoint-min-step"},
    IK: {},
}
GONE = {
    **dict.fromkeys(("-fmoe", "--fused-moe"), "fused MoE is always on"),
    **dict.fromkeys(("--log-enable", "--log-new", "--log-append", "--log-test"), "the logs task shows the log"),
}
GONE_FROM_MAINLINE = {
    **dict.fromkeys(("-ld", "--logdir", "--log-format"), "the logs task shows the log"),
    **dict.fromkeys(("-spf", "--system-prompt-file"), "each request now brings its own system prompt"),
    **dict.fromkeys(("-dt", "--defrag-thold"), "the cache no longer needs it"),
    **dict.fromkeys(("--tfs", "--penalize-nl", "--no-penalize-nl"), "that sampler was removed, so answers may differ"),
}


def engine_of(origin: str, groups: list[Spelling]) -> str:
    by_name = re.search(r"(?<![a-z])ik[-_]?llama", origin, re.IGNORECASE)
    return IK if by_name or any(ONLY_IK.fullmatch(" ".join(group)) for group in groups) else MAINLINE


def as_spelt_today(engine: str, groups: list[Spelling], notes: list[str]) -> list[Spelling]:
    gone, today = GONE | (GONE_FROM_MAINLINE if engine == MAINLINE else {}), []
    for group in groups:
        flag = RENAMED[engine].get(group[0], group[0])
        if flag in gone:
            notes.append(f"`{shlex.join(group)}` is left out, since {engine} no longer has it: {gone[flag]}.")
            continue
        today.append((flag, "on") if group in (("-fa",), ("--flash-attn",)) else (flag, *group[1:]))
        if today[-1] != group:
            notes.append(f"`{shlex.join(group)}` is now written `{shlex.join(today[-1])}`.")
    for family in flags.FAMILIES:
        members = [group for group in today if flags.family_of(group) == family]
        if any(OUTDATED[engine].fullmatch(text) for group in members for text in (group[0], " ".join(group))):
            today = _respelt(engine, today, members, family, notes)
    return today


def _respelt(
    engine: str, groups: list[Spelling], members: list[Spelling], family: tuple[str, ...], notes: list[str]
) -> list[Spelling]:
    draft = (ModelSource(source=""),) * any(group[0] in DRAFT_FLAGS for group in groups)
    server = flags.lifted(ServerSpec(model=(), draft=draft, args=flags.words_of(members)))
    if server.args:
        return groups
    options = arguments.wanted_options(engine_named(engine), replace(server, threads=1), 1)
    words = arguments.preferred([option for option in options if option.setting in family])
    before = shlex.join(flags.words_of(members))
    notes.append(
        f"`{before}` is now written `{shlex.join(words)}`."
        if words
        else f"`{before}` is left out: it does nothing here."
    )
    first = groups.index(members[0])
    return [*groups[:first], *flags.by_flag(words), *(group for group in groups[first:] if group not in members)]
