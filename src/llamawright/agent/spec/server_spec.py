"""One server's settings."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

from .door_spec import MODEL_NAME, DoorSpec, NameSpec
from .engine_spec import ServerEngine
from .model_spec import ROLES, SEPARATE_HEADS, ModelSource, Role
from .settings import setting

CacheType = Literal[
    "f32",
    "f16",
    "bf16",
    "f8_e4m3",
    "q8_0",
    "q8_KV",
    "q6_0",
    "q5_1",
    "q5_0",
    "q4_1",
    "q4_0",
    "iq4_nl",
]
LoadMode = Literal["mmap", "none", "mlock", "mmap+mlock"]
Speculation = Literal[
    "none", "draft", "mtp", "dflash", "dspark", "eagle3", "ngram-mod", "ngram-simple", "suffix"
]
DRAFTING = ("draft", "mtp", *SEPARATE_HEADS)  # speculation with a model
Lookup = Literal["ngram-mod", "ngram-simple", "suffix"]  # speculation from earlier text
ProfileName = Literal["parsing", "chat", "long-context"]
Kind = Literal["chat", "embedding", "reranking"]
SAMPLING = ("temperature", "top_k", "top_p", "min_p", "presence_penalty", "repeat_penalty")


@dataclass(frozen=True, kw_only=True)
class WorkloadSpec:
    SHORTHAND: ClassVar[str] = "requests"

    requests: str = setting(
        "`parsing`, `chat`, `long-context`, a JSON Lines file on the controller, or `door`, which "
        "keeps a sample of the real requests on the host."
    )
    at_once: int = setting("How many requests arrive together.", 1, minimum=1, maximum=16)
    accept: tuple[ProfileName, ...] = setting(
        "Built-in workloads that may get slower than `gate.tolerance` allows.", ()
    )
    skip: tuple[str, ...] = setting(
        "What tuning should not vary. Those skipped by default each cost a compile, and seldom "
        "help.",
        ("compiler", "openblas", "lto"),
    )
    idle_for: int = setting(
        "How long other programs must have left the machine idle before tuning starts. With 0, it "
        "does not wait for them.",
        15,
        unit="duration",
    )


@dataclass(frozen=True, kw_only=True)
class ServerSpec:
    model: tuple[ModelSource, ...] = setting(
        "Where the model comes from. If you list several sources, they are tried in order."
    )
    draft: tuple[ModelSource, ...] = setting(
        "A small model, or an MTP, DFlash, DSpark or EAGLE-3 head, that guesses tokens for "
        "`speculation`. It is given like `model`.",
        (),
    )
    mmproj: tuple[ModelSource, ...] = setting(
        "The projector that lets the model see images. It is given like `model`.", ()
    )
    adapter: tuple[ModelSource, ...] = setting("A LoRA adapter in GGUF, given like `model`.", ())
    kind: Kind = setting("What the model does.", "chat")
    engine: ServerEngine | None = setting(
        "Settings in which this server's engine differs from the host's.", None
    )
    workload: WorkloadSpec | None = setting(
        "The kind of requests that the server mostly gets. If this is set, the host tunes the "
        "server for them.",
        None,
    )
    idle_unload: int | None = setting(
        "Free the model's memory after this long with no request. The next request loads it again.",
        None,
        unit="duration",
        minimum=1,
    )
    inner_port: int | None = setting(
        "The loopback port on which the server itself listens while llamawright holds its `port` "
        "and passes requests on, as it does on a host with a door, and for `idle_unload`. "
        "If unset, it is 20000 plus the last four digits of `port`, such as 28080 for 8080.",
        None,
        minimum=1024,
        maximum=65535,
    )
    listen: str = setting(
        "The IP address to listen on. `0.0.0.0` serves your whole network.", "127.0.0.1"
    )
    port: int = setting(
        "The port to listen on. Each server needs its own, and `add-model` picks a free one.",
        8080,
        minimum=1,
        maximum=65535,
    )
    api_key: bool | None = setting(
        "`true` makes clients send a generated key. For your own, write a secret such as "
        "`{env: NAME}` in place of the switch. If unset, a key "
        "is needed unless the server listens only on loopback.",
        None,
    )
    alias: str | None = setting("The model's name in the API. If unset, the server's name.", None)
    aliases: tuple[str, ...] = setting(
        "More names that clients of the door may use for it.",
        (),
        pattern=MODEL_NAME,
        example="gpt-4o",
    )
    names: dict[str, NameSpec] = setting(
        "More names for it at the door, each with its own system prompt and parameters.",
        factory=dict,
    )
    pinned: bool = setting("Never unload it to make room for another model.", False)
    save_prompts: bool = setting("Let the door save its clients' long prompts on the disk.", True)
    context: int | None = setting(
        "The length of the context, in tokens.", None, unit="count", minimum=0
    )
    threads: int | None = setting(
        "The threads that write answers. If unset, one for each usable physical core.",
        None,
        minimum=1,
    )
    batch_threads: int | None = setting("The threads that read prompts.", None, minimum=1)
    batch: int | None = setting(
        "The most prompt tokens that are submitted together (`--batch-size`).",
        None,
        unit="count",
        minimum=1,
    )
    ubatch: int | None = setting(
        "The most prompt tokens that are computed together (`--ubatch-size`).",
        None,
        unit="count",
        minimum=1,
    )
    parallel: int | None = setting("How many requests it answers at once.", None, minimum=1)
    flash_attention: bool | None = setting("Use flash attention.", None)
    jinja: bool = setting("Use the model's own chat template, which tool calls need.", True)
    chat_template_kwargs: str | None = setting(
        "Values for the chat template, as a block or a JSON object.", None
    )
    reasoning: Literal["on", "off", "auto"] | None = setting(
        "Whether the model thinks before it answers. `auto` leaves that to its template.", None
    )
    reasoning_budget: int | None = setting(
        "The most tokens of thinking, after which the model must answer.",
        None,
        unit="count",
        minimum=0,
    )
    preserve_reasoning: bool = setting(
        "Keep earlier turns' reasoning in the prompt (llama.cpp).", False
    )
    temperature: float | None = setting(
        "The sampling temperature, where a request gives none.", None, minimum=0
    )
    top_k: int | None = setting("Top-k sampling, where a request gives none.", None, minimum=0)
    top_p: float | None = setting(
        "Top-p sampling, where a request gives none.", None, minimum=0, maximum=1
    )
    min_p: float | None = setting(
        "Min-p sampling, where a request gives none.", None, minimum=0, maximum=1
    )
    presence_penalty: float | None = setting(
        "The presence penalty, where a request gives none.", None
    )
    repeat_penalty: float | None = setting(
        "The repetition penalty, where a request gives none.", None, minimum=0
    )
    speculation: Speculation | None = setting(
        "How the next tokens are guessed, so that the model can check several at once. If you set "
        "only `draft`, its file decides. Only ik_llama.cpp has `suffix`, and only llama.cpp has "
        "`eagle3`.",
        None,
    )
    draft_length: int | None = setting(
        "The most tokens that speculation guesses at once.", None, minimum=1
    )
    draft_min: int | None = setting(
        "Speculation drops a guess that has fewer tokens than this.", None, minimum=0
    )
    draft_p_min: float | None = setting(
        "Speculation stops guessing when a token's probability is below this.",
        None,
        minimum=0,
        maximum=1,
    )
    ngram_lookup: int | None = setting(
        "How many tokens must match earlier text before n-gram or suffix speculation guesses.",
        None,
        minimum=1,
    )
    lookup_first: Lookup | None = setting(
        "Guess from earlier text, and ask the drafting model only if none matches.",
        None,
    )
    lookup_length: int | None = setting(
        "The most tokens that `lookup_first` guesses at once.", None, minimum=1
    )
    suffix_corpus: str | None = setting(
        "A file on the host with a JSON list of texts, which suffix speculation can guess from as "
        "soon as it starts.",
        None,
        pattern=r"/.*\.json",
        example="/srv/answers.json",
    )
    mtp_heads: int | None = setting(
        "How many of the model's MTP layers guess (ik_llama.cpp).", None, minimum=1
    )
    speculation_autotune: bool = setting(
        "Let ik_llama.cpp tune the draft length as it runs.", False
    )
    gpu_layers: int | None = setting(
        "How many layers go on the GPU. If unset, as many as fit.", None, minimum=0
    )
    cpu_moe_layers: int | None = setting(
        "How many layers keep their experts on the CPU.", None, minimum=0
    )
    override_tensors: tuple[str, ...] = setting(
        "Where particular tensors go, each as `PATTERN=DEVICE`.", ()
    )
    cache_type_k: CacheType | None = setting("The number format of the keys in the KV cache.", None)
    cache_type_v: CacheType | None = setting(
        "The number format of the values in the KV cache.", None
    )
    cache_ram: int | None = setting(
        "The memory in which the server keeps recent prompts. If unset, 8G, or half of what the "
        "servers leave free if that is less.",
        None,
        unit="size",
        minimum=0,
    )
    cache_reuse: int | None = setting(
        "When text is cut from the middle of a prompt, reuse cached runs of at least this many "
        "tokens from after the cut (llama.cpp).",
        None,
        minimum=0,
    )
    checkpoints: int | None = setting(
        "How many checkpoints of its context the server keeps for each of its `parallel` requests.",
        None,
        minimum=0,
    )
    checkpoint_min_step: int | None = setting(
        "The fewest tokens between two checkpoints.", None, unit="count", minimum=0
    )
    unified_kv: bool = setting("Let the `parallel` requests share one KV cache (llama.cpp).", False)
    load_mode: LoadMode | None = setting("How the weights are held in memory.", None)
    repack: bool | None = setting(
        "Reorder the weights for ik_llama.cpp's fastest kernels, as its `-rtr` does. It is on if "
        "unset, where memory allows. A server that is loaded on demand keeps a reordered copy of "
        "its model on the disk, if there is room, so that it loads sooner.",
        None,
    )
    huge_pages: bool | None = setting("Ask for transparent huge pages. It is on if unset.", None)
    numa: Literal["distribute", "isolate"] | None = setting(
        "How threads are placed on NUMA nodes.", None
    )
    warmup: bool = setting("Run the model once at start, unless it is loaded on demand.", True)
    metrics: bool = setting("Serve `/metrics` for Prometheus.", False)
    verbosity: int | None = setting("The engine's log level.", None, minimum=0)
    args: tuple[str, ...] = setting(
        "More arguments for llama-server, with each word as an item of the list.", ()
    )
    environment: dict[str, str] = setting("Environment variables for the server.", factory=dict)
    wrapper: tuple[str, ...] = setting(
        "A program and its arguments that start the server, such as numactl.", ()
    )
    behind_door: bool = False  # set by the agent, for each generation

    def of_a_generation(self) -> "ServerSpec":
        """Leave out what can change with no new process."""
        return replace(
            self, engine=None, workload=None, aliases=(), names={}, pinned=False, save_prompts=True
        )

    def placed_by(self, door: DoorSpec | None) -> "ServerSpec":
        """Say whether it is behind that door. One with no port is only for servers that unload."""
        return replace(self, behind_door=door is not None and bool(door.port or self.idle_unload))

    def sources(self, role: Role) -> tuple[ModelSource, ...]:
        return tuple(source.in_role(role, self.speculation) for source in getattr(self, role))

    def with_sources(self, change: Callable[[ModelSource], ModelSource]) -> "ServerSpec":
        changed: dict[str, Any] = {role: tuple(map(change, getattr(self, role))) for role in ROLES}
        return replace(self, **changed)

    @property
    def speculating(self) -> str | None:
        if self.speculation is None:
            return "draft" if self.draft else None
        return None if self.speculation == "none" else self.speculation

    @property
    def drafts_with_a_model(self) -> bool:
        return self.speculating in DRAFTING

    @property
    def looking_up(self) -> str | None:
        """The kind of speculation that guesses from earlier text, alone or as a first stage."""
        return self.lookup_first if self.drafts_with_a_model else self.speculating
