"""What to build, and from which source."""

from dataclasses import asdict, dataclass, replace
from typing import ClassVar, Literal

from .settings import SHA256, setting

EngineName = Literal["llama.cpp", "ik_llama.cpp", "auto"]
Compiler = Literal["gcc", "clang"]
Backend = Literal["cpu", "cuda", "hip", "vulkan", "auto"]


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
    prebuilt: bool = setting(
        "On a new host, serve upstream's prebuilt archive while the engine compiles. With `false`, "
        "only what the host has compiled ever runs.",
        True,
    )
    releases: str | None = setting(
        "For a mirror or a fork as `source`: where its prebuilt archives are listed, as by "
        "GitHub's API.",
        None,
        pattern=r"https?://[^\s@]+",
        example="https://api.github.com/repos/OWNER/llama.cpp/releases",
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
