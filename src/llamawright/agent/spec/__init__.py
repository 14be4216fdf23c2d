"""The host file's settings, as the agent knows them."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any, ClassVar, Literal

from .door_spec import MODEL_NAME, DoorSpec, NameSpec
from .settings import setting

EngineName = Literal["llama.cpp", "ik_llama.cpp", "auto"]
Scope = Literal["system", "user"]
SupervisorName = Literal["systemd", "background"]
Trigger = Literal[
    "schedule", "kernel", "driver", "toolkit", "compiler", "libc", "cpu", "model", "settings"
]
CheckName = Literal[
    "known-answers",
    "long-prompt",
    "end-of-turn",
    "json-schema",
    "tool-call",
    "vision",
    "reasoning",
    "prompt-cache",
    "saved-slot",
    "system-message",
    "concurrency",
    "speculation",
    "probabilities",
]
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
SEPARATE_HEADS = ("dspark", "dflash", "eagle3")  # trained for one model, and never inside its file
DRAFTING = ("draft", "mtp", *SEPARATE_HEADS)  # speculation with a model
Lookup = Literal["ngram-mod", "ngram-simple", "suffix"]  # speculation from earlier text
ProfileName = Literal["parsing", "chat", "long-context"]
Compiler = Literal["gcc", "clang"]
Backend = Literal["cpu", "cuda", "hip", "vulkan", "auto"]
Kind = Literal["chat", "embedding", "reranking"]
Role = Literal["model", "draft", "mmproj", "adapter"]
ROLES: tuple[Role, ...] = ("model", "draft", "mmproj", "adapter")
SAMPLING = ("temperature", "top_k", "top_p", "min_p", "presence_penalty", "repeat_penalty")
SHA256 = r"[0-9A-Fa-f]{64}"
CLOCK = r"([01]?\d|2[0-3]):[0-5]\d"


@dataclass(frozen=True, kw_only=True)
class EngineSource:
    SHORTHAND: ClassVar[str] = "source"

    source: str | None = setting(
        "A git URL, a folder on the host, or an archive (a URL, a file or a pip requirement) with "
        "`sha256`. Upstream's git repository if unset.",
        None,
    )
    ref: str | None = setting(
        "A branch to follow, a pattern of tags such as `b*`, or a tag or commit to stay at. If "
        "unset: llama.cpp's newest tag, whether a nightly `bNNNN` or a release `vX.Y.Z`; else the "
        "default branch. `v*` follows the releases alone.",
        None,
        pattern=r"[\w*\[][\w./*?\[\]+-]*",
        example="main",
    )
    sha256: str | None = setting(
        "The archive's checksum.", None, pattern=SHA256, example="64 hex digits"
    )
    subdirectory: str | None = setting(
        "Where the engine is inside the source; found by itself if unset.",
        None,
        pattern=r"(?!.*\.\.)[^/].*",
        example="vendor/llama.cpp",
    )


@dataclass(frozen=True, kw_only=True)
class EngineSpec(EngineSource):
    SHORTHAND: ClassVar[str] = "name"

    name: EngineName = setting(
        "The engine. `auto` means llama.cpp, until a search finds the other faster.", "llama.cpp"
    )
    other: EngineSource = setting(
        "Where a search gets the other engine: for `auto`, ik_llama.cpp. Upstream if unset.",
        EngineSource(),
    )
    backend: Backend = setting(
        "What does the work. `auto` picks by the host's card, and `cpu` if it has none. "
        "Tuning then races built-in graphics against the CPU.",
        "cpu",
    )
    install_driver: bool = setting(
        "Install the GPU's driver and toolkit from the distribution if need be.", False
    )
    openblas: bool | None = setting(
        "Link llama.cpp with OpenBLAS. It can slow prompts: measure it.", None
    )
    compiler: Compiler | None = setting("The compiler; the host's `cc` and `c++` if unset.", None)
    lto: bool | None = setting("Link-time optimisation of the engine's kernels.", None)
    web_ui: bool | None = setting(
        "Let llama.cpp download its chat page while it builds. If unset, only when building from "
        "upstream.",
        None,
    )
    cmake: dict[str, str] = setting("CMake options to add or override.", factory=dict)
    jobs: int | None = setting("Compile jobs; as many as fit in memory if unset.", None, minimum=1)

    def with_the_other_source(self) -> "EngineSpec":
        """Turn to the other engine's source, and drop the CMake options meant for this one."""
        return replace(self, cmake={}, **asdict(self.other))


@dataclass(frozen=True, kw_only=True)
class ServerEngine(EngineSource):
    SHORTHAND: ClassVar[str] = "name"

    name: EngineName | None = setting(
        "The engine. The other one comes from `engine.other`, or from `source`.", None
    )
    backend: Backend | None = setting("What does the work.", None)


@dataclass(frozen=True)
class FilePart:
    name: str
    size: int
    sha256: str


@dataclass(frozen=True, kw_only=True)
class ModelSource:
    SHORTHAND: ClassVar[str] = "source"

    source: str = setting(
        "A path on the host, `upload:PATH`, a URL, `hf:OWNER/REPO:QUANT` or `hf:OWNER/REPO/FILE`."
    )
    sha256: tuple[str, ...] = setting(
        "The file's checksum, or one for each part of a split model.",
        (),
        pattern=SHA256,
        example="64 hex digits",
    )
    revision: str = setting("The Hugging Face branch, tag or commit.", "main")
    quantise: str | None = setting(
        "Make this type from the source on the host, with an importance matrix.",
        None,
        pattern=r"[A-Za-z]\w{1,15}",
        example="IQ4_XS",
    )
    keep_as: str | None = setting(
        "For a path: link or copy the file into the host's own store under this name, so that the "
        "original may be deleted. It needs `sha256`, unless the file is one of Ollama's blobs.",
        None,
        pattern=r"\w[\w.+-]{0,200}\.gguf",
        example="smollm2-135m.gguf",
    )
    upload_parts: tuple[FilePart, ...] = ()  # filled in by the controller, which has the files
    projector: bool = False  # it is a repository's vision projector that is meant
    draft: bool = False  # or its draft model, if it has one
    head: str | None = None  # and of that, which of `SEPARATE_HEADS`

    def in_role(self, role: Role, speculation: str | None = None) -> "ModelSource":
        """Say which of a repository's files is meant."""
        leaves_a_choice = self.source.startswith("hf:") and self.source.count("/") == 1
        draft = role == "draft" and leaves_a_choice
        head = speculation if draft and speculation in SEPARATE_HEADS else None
        return replace(self, projector=role == "mmproj", draft=draft, head=head)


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
        "Repack the weights at load for faster kernels (ik_llama.cpp's `-rtr`). On if unset, "
        "where memory allows and the server is not loaded on demand.",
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


@dataclass(frozen=True, kw_only=True)
class RebuildSpec:
    schedule: str = setting(
        "When to move to a newer commit: a systemd calendar expression.", "monthly"
    )
    ignore: tuple[Trigger, ...] = setting("Triggers to switch off.", ())
    commit_age: int = setting(
        "How old a commit must be for an unattended run to take it.", 3 * 86400, unit="duration"
    )
    window: str | None = setting(
        "The host's local hours in which an unattended rebuild may start.",
        None,
        pattern=rf"{CLOCK} ?- ?{CLOCK}",
        example="02:00-06:00",
    )
    often_off: bool = setting(
        "The machine is often switched off: catch up only once it is idle.", False
    )
    idle_for: int = setting(
        "How long an `often_off` machine must have been idle.", 900, unit="duration"
    )
    keep: int = setting(
        "Generations kept for rollback, besides the one that is serving.", 3, minimum=1
    )


@dataclass(frozen=True, kw_only=True)
class UserCheck:
    prompt: str = setting("A chat message to send.")
    expect: str = setting("A regular expression that the answer must contain, in any letter case.")
    max_tokens: int = setting(
        "The longest answer to wait for, besides its thought.", 256, minimum=1
    )
    reasoning: bool | None = setting(
        "Whether the model thinks first; as the server has it if unset.", None
    )
    server: str | None = setting("The server to ask; all of them if unset.", None)


@dataclass(frozen=True, kw_only=True)
class GateSpec:
    tolerance: float = setting(
        "The slowdown, in percent, that is accepted.", 10.0, minimum=1, maximum=90
    )
    time_limit: int = setting(
        "How long to sample speed before giving up.", 150, unit="duration", minimum=1
    )
    check_limit: int = setting(
        "How long the built-in checks may take while you wait, or the server is stopped. "
        "Those that the incumbent passed run regardless.",
        360,
        unit="duration",
        minimum=1,
    )
    max_divergence: float | None = setting(
        "How far a new build's numbers may be from the incumbent's, on the same model. If unset: "
        "0.02 nats for chat, 0.01 for embedding and 0.1 for reranking.",
        None,
        minimum=0,
    )
    load_timeout: int = setting(
        "How long a model may take to load.", 900, unit="duration", minimum=1
    )
    side_by_side: bool | None = setting(
        "Whether two copies fit in memory; worked out if unset.", None
    )
    idle_wait: int = setting("How long to wait for open requests to end.", 900, unit="duration")
    max_downtime: int = setting(
        "How long the incumbent may be stopped when two copies do not fit.",
        600,
        unit="duration",
        minimum=1,
    )
    probation: int = setting(
        "How long after a promotion crashes, a hang or errors undo it.", 900, unit="duration"
    )
    skip: tuple[CheckName, ...] = setting("Built-in checks to leave out.", ())
    checks: tuple[UserCheck, ...] = setting("Your own checks.", ())


@dataclass(frozen=True, kw_only=True)
class WatchSpec:
    interval: int = setting("How often the servers are looked at.", 20, unit="duration", minimum=1)
    patience: int = setting(
        "How long a server may neither make progress nor use the CPU before it counts as hung.",
        60,
        unit="duration",
        minimum=1,
    )
    heartbeat: int = setting(
        "How often a `ping` notifier is called.", 300, unit="duration", minimum=1
    )


@dataclass(frozen=True, kw_only=True)
class Spec:
    name: str = field(default="")  # the host file's name
    root: str | None = setting(
        "The folder on the host for builds, models and state. If unset: "
        "`/var/lib/llamawright/NAME`, or "
        "`~/.local/share/llamawright/hosts/NAME` in user scope.",
        None,
    )
    scope: Scope | None = setting(
        "`system` uses root to make service accounts and system units; `user` runs everything as "
        "the login. "
        "If unset: `user` on this machine, and elsewhere `system` where sudo allows it.",
        None,
    )
    supervisor: SupervisorName | None = setting(
        "What runs the servers; systemd where it runs, if unset.", None
    )
    cpu_priority: Literal["high", "normal"] = setting(
        "`high` lets the servers and the door go before other work, as far as privileges allow.",
        "high",
    )
    install_packages: bool = setting("Install missing tools, where root or sudo allows it.", True)
    hf_endpoint: str | None = setting(
        "A Hugging Face mirror; `$HF_ENDPOINT` or the Hub itself if unset.",
        None,
        pattern=r"https?://[^\s@]+",
        example="https://mirror.lan",
    )
    textfile_folder: str | None = setting(
        "The folder of the node exporter's textfile collector; one of its usual two, if unset.",
        None,
        pattern=r"~?/.*",
        example="/var/lib/prometheus/node-exporter",
    )
    engine: EngineSpec = setting("What to build.", EngineSpec())
    servers: dict[str, ServerSpec] = setting("The servers, by name.")
    door: DoorSpec | None = setting("One address for all the models.", None)
    rebuild: RebuildSpec = setting("When the host rebuilds itself.", RebuildSpec())
    gate: GateSpec = setting("What a candidate must prove.", GateSpec())
    watch: WatchSpec = setting("How the host watches its servers.", WatchSpec())

    @property
    def door_in_effect(self) -> DoorSpec | None:
        """The door that is asked for or, for `idle_unload`, one with no address of its own."""
        unloads = any(server.idle_unload for server in self.servers.values())
        return self.door or (DoorSpec(port=0, api_key=False) if unloads else None)

    def servers_as_placed(self) -> dict[str, ServerSpec]:
        """Return the servers, each of which knows whether it is behind a door."""
        has_door = self.door is not None
        return {
            name: replace(server, behind_door=has_door or bool(server.idle_unload))
            for name, server in self.servers.items()
        }

    def engine_of(self, server: str) -> EngineSpec:
        """Return the host's engine, with whatever that server says of its own."""
        engine = self.engine
        own = self.servers[server].engine if server in self.servers else None
        if own is None:
            return engine
        if own.name and (own.name == "ik_llama.cpp") != (engine.name == "ik_llama.cpp"):
            hosts_source = {key: getattr(engine, key) for key in asdict(engine.other)}
            engine = replace(engine.with_the_other_source(), other=EngineSource(**hosts_source))
        if own.source:
            engine = replace(engine, **asdict(EngineSource()))
        given = {key: value for key, value in asdict(own).items() if value is not None}
        return replace(engine, **given)
