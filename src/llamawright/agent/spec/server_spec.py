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
        "Levers to leave alone. The usual three each cost a compile, and seldom gain.",
        ("compiler", "openblas", "lto"),
    )
    idle_for: int = setting(
        "How long other programs must have left the machine idle. Clients do not count, since "
        "the search works between their requests. With 0, other programs are ignored.",
        15,
        unit="duration",
    )


@dataclass(frozen=True, kw_only=True)
class ServerSpec:
    model: tuple[ModelSource, ...] = setting(
        "The model: one source, or several that are tried in order."
    )
    draft: tuple[ModelSource, ...] = setting(
        "A small model, or an MTP, DFlash, DSpark or EAGLE-3 head, given like `model`.", ()
    )
    mmproj: tuple[ModelSource, ...] = setting("A vision projector, given like `model`.", ())
    adapter: tuple[ModelSource, ...] = setting("A LoRA adapter in GGUF, given like `model`.", ())
    kind: Kind = setting("What the model does.", "chat")
    engine: ServerEngine | None = setting(
        "Where this server's engine differs from the host's.", None
    )
    workload: WorkloadSpec | None = setting(
        "What the server is mostly asked. With it, the host tunes itself when idle.", None
    )
    idle_unload: int | None = setting(
        "Stop the server after this long with no client, and start it for the next. With no "
        "`door` block, a door then holds this server's port alone.",
        None,
        unit="duration",
        minimum=1,
    )
    inner_port: int | None = setting(
        "With a door or `idle_unload`, the loopback port that the engine binds. If unset, 2 before "
        "the last four digits of `port`.",
        None,
        minimum=1024,
        maximum=65535,
    )
    listen: str = setting("The IP address to listen on; `0.0.0.0` serves the LAN.", "127.0.0.1")
    port: int = setting("The port.", 8080, minimum=1, maximum=65535)
    api_key: bool | None = setting(
        "Require a generated key, or give a secret. If unset, everywhere but on loopback.", None
    )
    alias: str | None = setting("Its name in the API; the server's if unset.", None)
    aliases: tuple[str, ...] = setting(
        "More names for it at the door.", (), pattern=MODEL_NAME, example="gpt-4o"
    )
    names: dict[str, NameSpec] = setting(
        "More names for it at the door, each with its own system prompt and parameters.",
        factory=dict,
    )
    pinned: bool = setting("The door never unloads it to make room for another.", False)
    save_prompts: bool = setting("Let the door save its clients' long prompts on the disk.", True)
    context: int | None = setting("Tokens of context.", None, unit="count", minimum=0)
    threads: int | None = setting(
        "Generation threads; the usable physical cores if unset.", None, minimum=1
    )
    batch_threads: int | None = setting("Prompt threads.", None, minimum=1)
    batch: int | None = setting("Most tokens in one decode call.", None, unit="count", minimum=1)
    ubatch: int | None = setting(
        "Most tokens in one run of the graph.", None, unit="count", minimum=1
    )
    parallel: int | None = setting("Requests served at once.", None, minimum=1)
    flash_attention: bool | None = setting("Flash attention.", None)
    jinja: bool = setting("Use the model's own chat template, which tool calls need.", True)
    chat_template_kwargs: str | None = setting(
        "A block, or a JSON object, for the chat template.", None
    )
    reasoning: Literal["on", "off", "auto"] | None = setting(
        "Whether the model thinks before it answers. `auto` leaves that to its template.", None
    )
    reasoning_budget: int | None = setting(
        "Most tokens of thought, after which the model must answer.", None, unit="count", minimum=0
    )
    preserve_reasoning: bool = setting(
        "Keep earlier turns' reasoning in the prompt (llama.cpp).", False
    )
    temperature: float | None = setting("Default sampling temperature.", None, minimum=0)
    top_k: int | None = setting("Default top-k.", None, minimum=0)
    top_p: float | None = setting("Default top-p.", None, minimum=0, maximum=1)
    min_p: float | None = setting("Default min-p.", None, minimum=0, maximum=1)
    presence_penalty: float | None = setting("Default presence penalty.", None)
    repeat_penalty: float | None = setting("Default repetition penalty.", None, minimum=0)
    speculation: Speculation | None = setting(
        "Speculative decoding. If only `draft` is set, the kind that its file is made for. Only "
        "ik_llama.cpp has `suffix`, and only llama.cpp has `eagle3`.",
        None,
    )
    draft_length: int | None = setting(
        "Most tokens that speculation guesses at once.", None, minimum=1
    )
    draft_min: int | None = setting("Fewest tokens that are worth guessing.", None, minimum=0)
    draft_p_min: float | None = setting(
        "Lowest probability at which a draft goes on.", None, minimum=0, maximum=1
    )
    ngram_lookup: int | None = setting(
        "Tokens that must match for n-gram or suffix speculation to guess.", None, minimum=1
    )
    lookup_first: Lookup | None = setting(
        "Guess from earlier text, and ask the drafting model only if none matches.",
        None,
    )
    lookup_length: int | None = setting(
        "Most tokens that `lookup_first` guesses at once.", None, minimum=1
    )
    suffix_corpus: str | None = setting(
        "A JSON list of texts on the host, which suffix speculation knows from the start.",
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
    gpu_layers: int | None = setting("Layers on the GPU; as many as fit if unset.", None, minimum=0)
    cpu_moe_layers: int | None = setting("Layers whose experts stay on the CPU.", None, minimum=0)
    override_tensors: tuple[str, ...] = setting("`PATTERN=DEVICE` placements.", ())
    cache_type_k: CacheType | None = setting("The K cache's type.", None)
    cache_type_v: CacheType | None = setting("The V cache's type.", None)
    cache_ram: int | None = setting(
        "Memory for saved prompts. If unset, 8G or half of what the servers leave.",
        None,
        unit="size",
        minimum=0,
    )
    cache_reuse: int | None = setting(
        "Smallest chunk of cache reused by shifting (llama.cpp).", None, minimum=0
    )
    checkpoints: int | None = setting("Context checkpoints for each slot.", None, minimum=0)
    checkpoint_min_step: int | None = setting(
        "Tokens between checkpoints.", None, unit="count", minimum=0
    )
    unified_kv: bool = setting("One KV pool for all slots (llama.cpp).", False)
    load_mode: LoadMode | None = setting("How the weights are held in memory.", None)
    repack: bool | None = setting(
        "Reorder the weights for ik_llama.cpp's fastest kernels, as its `-rtr` does. It is on if "
        "unset, where memory allows. A server that is loaded on demand keeps a reordered copy of "
        "its model on the disk, if there is room, so that it loads sooner.",
        None,
    )
    huge_pages: bool | None = setting("Ask for transparent huge pages. On if unset.", None)
    numa: Literal["distribute", "isolate"] | None = setting(
        "How threads are placed on NUMA nodes.", None
    )
    warmup: bool = setting("Run the model once at start, unless it is loaded on demand.", True)
    metrics: bool = setting("Serve `/metrics` for Prometheus.", False)
    verbosity: int | None = setting("The engine's log level.", None, minimum=0)
    args: tuple[str, ...] = setting("Arguments that have no setting, one list item each.", ())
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
