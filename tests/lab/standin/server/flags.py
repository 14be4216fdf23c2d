"""The command line of each dialect. A flag's spellings are joined by "|"; the last one names it."""

import re
import sys

import build

SWITCHES = """
    -h|--help --version -v|--verbose --jinja --metrics --no-slots --no-warmup --embedding|--embeddings
    -cb|--cont-batching -nocb|--no-cont-batching -nkvo|--no-kv-offload -cmoe|--cpu-moe --no-context-shift
    --no-mmproj-offload --check-tensors
"""
INTEGERS = """
    --port -c|--ctx-size -b|--batch-size -ub|--ubatch-size -t|--threads -tb|--threads-batch --threads-http
    -np|--parallel -n|--n-predict|--predict -s|--seed --top-k --repeat-last-n --keep -to|--timeout
    -ncmoe|--n-cpu-moe -mg|--main-gpu -cram|--cache-ram --ctx-checkpoints --reasoning-budget
"""
DECIMALS = """
    --temp --top-p --min-p --typical --presence-penalty --frequency-penalty --repeat-penalty --dry-multiplier
    --rope-scale --rope-freq-base
"""
TEXTS = """
    -m|--model -md|--model-draft --mmproj --lora -a|--alias --host --api-key --api-key-file --samplers
    --chat-template --chat-template-file --chat-template-kwargs --reasoning-format -rea|--reasoning
    --reasoning-budget-message
    -ot|--override-tensor -ts|--tensor-split -sm|--split-mode -dev|--device --rope-scaling --slot-save-path
"""
INTEGER, DECIMAL, TEXT = r"-?\d+", r"-?\d*\.?\d+", r"(?s).*"
CACHE_TYPES = "-ctk|--cache-type-k -ctv|--cache-type-v"
LAYERS = "-ngl|--n-gpu-layers|--gpu-layers -ngld|--n-gpu-layers-draft|--gpu-layers-draft"

# Flags, then the pattern that their value must match; a switch has none.
SHARED = [
    (SWITCHES, None),
    (INTEGERS, INTEGER),
    (DECIMALS, DECIMAL),
    (TEXTS, TEXT),
    ("-fa|--flash-attn", "on|off|auto|1|0"),
    ("--numa", "distribute|isolate|numactl"),
]
MAINLINE = [
    ("--no-webui --no-jinja --slots --list-devices -kvu|--kv-unified --reasoning-preserve --swa-full", None),
    ("--rerank|--reranking --context-shift --reuse-port --offline --no-repack", None),
    (
        "-lv|--verbosity --cache-reuse --checkpoint-min-step --spec-draft-n-max --fit-target --fit-ctx",
        INTEGER,
    ),
    ("--spec-ngram-mod-n-min --spec-ngram-mod-n-max --spec-ngram-mod-n-match", INTEGER),
    ("--spec-draft-n-min --spec-ngram-simple-size-n --spec-ngram-simple-size-m", INTEGER),
    ("--spec-draft-p-min", DECIMAL),
    ("--spec-type", r"((none|draft-(mtp|simple|eagle3|dflash|dspark)|ngram-[\w-]+)(,|$))+"),
    ("-lm|--load-mode", r"auto|none|mmap|mlock|mmap\+mlock|dio"),
    ("-fit|--fit", "on|off"),
    (LAYERS, rf"{INTEGER}|auto|all"),
    (CACHE_TYPES, "f32|f16|bf16|f8_e4m3|q8_0|q5_1|q5_0|q4_1|q4_0|iq4_nl"),
]
IK = [
    ("--mlock --no-mmap --fit --spec-autotune --swa-compress -no-fa|--no-flash-attn", None),
    ("-rtr|--run-time-repack -no-fmoe|--no-fused-moe -muge|--merge-up-gate-experts -mqkv|--merge-qkv", None),
    ("-ger|--grouped-expert-routing -thp|--transparent-huge-pages", None),
    (
        "--verbosity -mla|--mla-use -amb|--attention-max-batch --fit-margin --ctx-checkpoints-interval",
        INTEGER,
    ),
    ("--webui -ser|--smart-expert-reduction", TEXT),
    ("--spec-type", r"(none|mtp|draft|dflash|dspark|eagle3|suffix|ngram-[\w-]+)(:.+)?"),
    (LAYERS, INTEGER),
    (CACHE_TYPES, "f32|f16|bf16|q8_0|q8_KV|q6_0|q5_1|q5_0|q4_1|q4_0|iq4_nl"),
]
KNOWN = {
    spelling: (flag.split("|")[-1], pattern)
    for flags, pattern in SHARED + (IK if build.IK else MAINLINE)
    for flag in flags.split()
    for spelling in flag.split("|")
    if build.FAULTS.drop_flag not in flag.split("|")
}


def parse(arguments: list[str]) -> dict[str, str]:
    """Read left to right, so that `FLAG VALUE --version` exits 0 only if the flag is accepted."""
    given = {}
    remaining = iter(arguments)
    for argument in remaining:
        spelling = argument.replace("_", "-") if argument.startswith("--") else argument
        if spelling not in KNOWN:
            sys.exit(f"error: {'unknown' if build.IK else 'invalid'} argument: {argument}")
        name, pattern = KNOWN[spelling]
        value = next(remaining, None) if pattern else ""
        if value is None or not re.fullmatch(pattern or "", value):
            if build.IK:
                sys.exit(f"error: invalid parameter for argument: {argument}")
            sys.exit(f'error while handling argument "{argument}": invalid value')
        _exit_if_asked_to_report(name)
        given[name] = value
    return given


def _exit_if_asked_to_report(name: str) -> None:
    if name == "--version":
        print(build.version(), file=sys.stderr)
        sys.exit(0)
    if name == "--list-devices":
        print("Available devices:\n  (none)")
        sys.exit(0)
    if name == "--help":
        print("\n".join(KNOWN))
        sys.exit(1 if build.IK else 0)
