"""Which engine a command was written for, and the same command as that engine spells it today."""

import re
import shlex
from dataclasses import replace

from llamawright.agent.engines import arguments, engine_named, flags
from llamawright.agent.engines.engine import Spelling
from llamawright.agent.spec import ModelSource, ServerSpec

MAINLINE = "llama.cpp"
IK = "ik_llama.cpp"
IK_IN_A_NAME = re.compile(r"(?<![a-z])ik[-_]?llama", re.IGNORECASE)
ONLY_IK = re.compile(
    r"(-fmoe|--fused-moe|-no-fmoe|--no-fused-moe|-rtr|--run-time-repack|-mla|--mla-use"
    r"|-amb|--attention-max-batch|-ser|--smart-expert-reduction"
    r"|-muge|-mqkv|-ger|-thp|-mtp|-no-fa|-khad|-vhad|-smgs|-sas|-cuda|-gr|--spec-autotune"
    r"|--swa-compress|--fit-margin|--ctx-checkpoints-interval)( .*)?"
    r"|--spec-type (mtp|draft|dflash|suffix)(:.*)?|--spec-type \S+:.*"
    r"|(-sm|--split-mode) graph|-ct[kv] (q6_0|q8_KV)"
)
OLD_LENGTHS = r"--draft(-n|-max|-min|-n-min)?|--spec-ngram-size-[nm]"
OUTDATED = {
    MAINLINE: re.compile(rf"{OLD_LENGTHS}|--(no-)?mmap|--mlock|--spec-type mtp"),
    IK: re.compile(rf"{OLD_LENGTHS}|--draft-p-min|-mtp|--multi-token-prediction"),
}
DRAFT_PATH_FLAGS = ("-md", "--model-draft", "--spec-draft-model")
DRAFT_HUB_FLAGS = ("-hfd", "-hfrd", "--hf-repo-draft", "--spec-draft-hf")
RENAMED = {
    MAINLINE: dict.fromkeys(("-cpent", "--checkpoint-every-n-tokens"), "--checkpoint-min-step"),
    IK: {},
}
# Flags that an engine no longer has, and what to say of each.
GONE_FROM_BOTH = {
    **dict.fromkeys(("-fmoe", "--fused-moe"), "fused MoE is always on"),
    **dict.fromkeys(
        ("--log-enable", "--log-new", "--log-append", "--log-test"), "`logs` shows the log"
    ),
}
GONE_FROM_MAINLINE = {
    **dict.fromkeys(("-ld", "--logdir", "--log-format"), "`logs` shows the log"),
    **dict.fromkeys(
        ("-spf", "--system-prompt-file"), "each request now brings its own system prompt"
    ),
    **dict.fromkeys(("-dt", "--defrag-thold"), "the cache no longer needs it"),
    **dict.fromkeys(
        ("--tfs", "--penalize-nl", "--no-penalize-nl"),
        "that sampler was removed, so answers may differ",
    ),
}
GONE = {MAINLINE: GONE_FROM_BOTH | GONE_FROM_MAINLINE, IK: GONE_FROM_BOTH}


def engine_of(origin: str, groups: list[Spelling]) -> str:
    """Tell the engine from the program's path or image, or from a flag that only one has."""
    has_ik_flag = any(ONLY_IK.fullmatch(" ".join(group)) for group in groups)
    return IK if has_ik_flag or IK_IN_A_NAME.search(origin) else MAINLINE


def as_spelt_today(engine: str, groups: list[Spelling], notes: list[str]) -> list[Spelling]:
    """Rewrite old flags and drop those that are gone, with a note for each."""
    current = []
    for group in groups:
        renamed = _renamed(engine, group)
        if reason := GONE[engine].get(renamed[0]):
            notes.append(
                f"`{shlex.join(group)}` is left out, since {engine} no longer has it: {reason}."
            )
            continue
        if renamed != group:
            notes.append(f"`{shlex.join(group)}` is now written `{shlex.join(renamed)}`.")
        current.append(renamed)
    for family in flags.FAMILIES:
        current = _with_family_respelt(engine, current, family, notes)
    return current


def _renamed(engine: str, group: Spelling) -> Spelling:
    flag, *values = group
    if flag in ("-fa", "--flash-attn") and not values:
        return (flag, "on")
    return (RENAMED[engine].get(flag, flag), *values)


def _is_outdated(engine: str, group: Spelling) -> bool:
    outdated = OUTDATED[engine]
    return bool(outdated.fullmatch(group[0]) or outdated.fullmatch(" ".join(group)))


def _with_family_respelt(
    engine: str, groups: list[Spelling], family: tuple[str, ...], notes: list[str]
) -> list[Spelling]:
    """If one of a family's flags is outdated, read them all as settings and spell those anew."""
    members = [group for group in groups if flags.family_of(group) == family]
    if not any(_is_outdated(engine, group) for group in members):
        return groups

    old_words = flags.words_of(members)
    has_draft = any(group[0] in (*DRAFT_PATH_FLAGS, *DRAFT_HUB_FLAGS) for group in groups)
    draft = (ModelSource(source=""),) if has_draft else ()
    server = flags.lifted(ServerSpec(model=(), draft=draft, args=old_words))
    if server.args:  # no setting can express these
        return groups
    options = arguments.wanted_options(engine_named(engine), replace(server, threads=1), cores=1)
    new_words = arguments.preferred([option for option in options if option.setting in family])

    if new_words:
        notes.append(f"`{shlex.join(old_words)}` is now written `{shlex.join(new_words)}`.")
    else:
        notes.append(f"`{shlex.join(old_words)}` is left out: it does nothing here.")
    first = groups.index(members[0])
    later = [group for group in groups[first:] if group not in members]
    return [*groups[:first], *flags.by_flag(new_words), *later]
