"""From a server's settings to the arguments that one particular binary accepts."""

import shlex
from collections.abc import Callable
from dataclasses import replace
from functools import cache

from ..errors import NotAccepted, Unfit
from ..progress import Reporter
from ..spec import ServerSpec
from . import flags
from .engine import SHARED_FLAGS, Engine, Option, Spelling
from .flags import ALL_LAYERS, OTHER_SPELLINGS, name_of

SAME_FLAG = [
    [SHARED_FLAGS["temperature"], *OTHER_SPELLINGS["temperature"].split()],
    [SHARED_FLAGS["verbosity"], *OTHER_SPELLINGS["verbosity"].split()],
    [SHARED_FLAGS["checkpoints"], *OTHER_SPELLINGS["checkpoints"].split()],
    [*OTHER_SPELLINGS["checkpoint_min_step"].split(), "--checkpoint-every-n-tokens", "-cpent"],
    ["--typical", "--typical-p"],
    ["--top-n-sigma", "--top-nsigma"],
    ["--sampling-seq", "--sampler-seq"],
    ["--mmproj", "-mm"],
    ["--verbose", "--log-verbose"],
    ["--fit-target", "-fitt", "--fit-margin"],
    ["--gpu-layers-draft", "--spec-draft-ngl"],
    ["--device-draft", "--spec-draft-device"],
    ["--threads-draft", "--spec-draft-threads"],
    ["--cache-type-k-draft", "--spec-draft-type-k"],
    ["--cache-type-v-draft", "--spec-draft-type-v"],
]
SAME_MEANING: list[tuple[Spelling, ...]] = [
    (("--no-webui",), ("--no-ui",), ("--webui", "none")),
    (("--fit", "on"), ("-fit", "on"), ("--fit",), ()),
    (("--fit", "off"), ("-fit", "off"), ()),
]
# What these asked for is the only way, or the default, wherever they are refused.
NEEDLESS = """
    -fmoe --fused-moe -dt --defrag-thold --no-jinja --slots --warmup --no-mmproj --no-mmproj-auto
    --offline --repack --kv-offload -kvo --log-enable -no-kvu --no-kv-unified
""".split()  # noqa: SIM905
SPEED_ONLY = """
    -rtr --run-time-repack -nr --no-repack -mla --mla-use -amb --attention-max-batch -no-fmoe
    --no-fused-moe -muge --merge-up-gate-experts -mqkv --merge-qkv -thp --transparent-huge-pages -gr
    --graph-reuse -no-gr --no-graph-reuse -no-fug --no-fused-up-gate -no-mmad
    --no-fused-mul-multiadd -rcache --rope-cache -sas --scheduler-async -smgs -cuda --cuda-params
    --swa-compress --swa-full --spec-autotune --defer-experts --prefetch-experts -no-ooae -op
    --offload-policy --no-op-offload --no-host --cache-reuse -cram --cache-ram --ctx-checkpoints
    --checkpoint-min-step --cpu-strict --cpu-strict-batch --prio --prio-batch --poll --poll-batch -C
    --cpu-mask -Cr --cpu-range -Cb -Crb --no-warmup --fit-target -fitc --fit-ctx -bs
    --backend-sampling -dio --direct-io --no-direct-io
""".split()  # noqa: SIM905
Complaint = Callable[[Spelling], str | None]  # what a binary says against some arguments, if any


def with_synonyms(group: Spelling) -> Option:
    """Return a flag from `args` as an option, with the spelling that was written first."""
    flag = name_of(group)
    values = group[1:]
    names = next((names for names in SAME_FLAG if flag in names), [flag])
    renamed = [(name, *values) for name in names]
    spellings = dict.fromkeys([group, *renamed, *_rephrased((flag, *values))])
    speed_only = any(name in SPEED_ONLY for name in names)
    return Option("args", tuple(spellings), speed_only=speed_only)


def _rephrased(group: Spelling) -> tuple[Spelling, ...]:
    """List spellings that differ in more than the flag's name. An empty one leaves the flag out."""
    match group:
        case ["-fa" | "--flash-attn" as flag] | ["-fa" | "--flash-attn" as flag, "on" | "1"]:
            return (flag, "on"), (flag,)
        case ["-fa" | "--flash-attn", "off" | "0"] | ["-no-fa" | "--no-flash-attn"]:
            return ("--flash-attn", "off"), ("--no-flash-attn",), ()
        case ["-ngl" | "--gpu-layers" | "--n-gpu-layers" as flag, "all"]:
            return ((flag, str(ALL_LAYERS)),)
        case ["-fa" | "--flash-attn" | "-ngl" | "--gpu-layers" | "--n-gpu-layers", "auto"]:
            return ((),)
    if group[0] in NEEDLESS:
        return ((),)
    return next((spellings for spellings in SAME_MEANING if group in spellings), ())


def wanted_options(engine: Engine, server: ServerSpec, cores: int) -> list[Option]:
    """List the options for a server's settings, and then one for each flag in its `args`."""
    # The engines count every core of the machine, whatever affinity or a cgroup allows.
    if server.threads is None and not {"-t", "--threads"} & set(server.args):
        server = replace(server, threads=cores)
    if server.draft and server.speculation is None and not flags.choose_speculation(server.args):
        server = replace(server, speculation="draft")
    from_args = [Option("args", (group,)) for group in flags.by_flag(server.args)]
    return [*engine.server_options(server), *from_args]


def preferred(options: list[Option]) -> Spelling:
    """Join the first spelling of each option."""
    return flags.words_of(option.spellings[0] for option in options if option.spellings)


def for_binary(
    engine: Engine,
    server: ServerSpec,
    cores: int,
    complaint: Complaint,
    in_use: Spelling,
    reporter: Reporter,
) -> Spelling:
    """Spell a server's settings as arguments that one binary accepts, or raise `Unfit`.

    `args` stay as they were written wherever the binary accepts them. A flag that only affects
    speed may be left out, unless it is `in_use`.
    """
    complaint = cache(complaint)
    if server.args and complaint(server.args):
        server = _with_refused_args_as_settings(server, complaint, reporter)
    return _negotiate(wanted_options(engine, server, cores), complaint, in_use, reporter)


def _with_refused_args_as_settings(
    server: ServerSpec, complaint: Complaint, reporter: Reporter
) -> ServerSpec:
    """Move each refused flag that belongs to a family into its setting, with all of its family."""
    groups = flags.by_flag(server.args)
    refused = [group for group in groups if flags.family_of(group) and complaint(group)]
    settings = {name for group in refused for name in flags.family_of(group)}
    translated = flags.lifted(server, only=settings)
    remaining = flags.by_flag(translated.args)
    for group in refused:
        if group not in remaining:
            reporter.note(
                f"this build does not accept `{shlex.join(group)}`, "
                f"so it is read as `{flags.setting_of(group)}`"
            )
    return translated


def _negotiate(
    options: list[Option], complaint: Complaint, in_use: Spelling, reporter: Reporter
) -> Spelling:
    """Join the first spelling of each option that the binary accepts."""
    all_accepted = complaint(preferred(options)) is None

    def accepts(spelling: Spelling) -> bool:
        return all_accepted or not spelling or complaint(spelling) is None

    words: list[str] = []
    for option in options:
        title = option.setting
        if option.setting == "args":
            option = with_synonyms(option.spellings[0])
            title = shlex.join(option.spellings[0])
        spelling = next(filter(accepts, option.spellings), None)
        if spelling is not None:
            words += spelling
            if option.setting == "args" and spelling != option.spellings[0]:
                reporter.note(_note_on_respelling(title, spelling))
        elif _can_be_left_out(option, in_use):
            reporter.note(
                f"`{title}` is left out: this build has no such flag, and it only affects speed"
            )
        else:
            raise _refusal(option, complaint)
    return tuple(words)


def _can_be_left_out(option: Option, in_use: Spelling) -> bool:
    return option.speed_only and not any(spelling[0] in in_use for spelling in option.spellings)


def _note_on_respelling(written: str, spelling: Spelling) -> str:
    fate = f"is given to it as `{shlex.join(spelling)}`" if spelling else "is not needed there"
    return f"this build does not accept `{written}`, which {fate}"


def _refusal(option: Option, complaint: Complaint) -> Unfit:
    fix = "Change or remove that setting, or choose an `engine.ref` that has the flag."
    if not option.spellings:
        return NotAccepted(f"The engine has no flag for the setting `{option.setting}`.", fix)
    spelling = option.spellings[0]
    return NotAccepted(
        f"The build does not accept `{shlex.join(spelling)}`, "
        f"from the setting `{option.setting}`: {complaint(spelling)}",
        fix,
    )
