"""Other ways to say a flag in `args`, for a build that does not accept it as it was written."""

from .engine import SHARED_FLAGS, Option, Spelling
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
