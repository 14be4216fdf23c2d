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
        "A git URL, a folder on the host, or an archive with `sha256`. An archive is a URL, a "
        "file, or a Python package that includes the engine's source, as in the demo. Upstream's "
        "git repository if unset.",
        None,
    )
    ref: str | None = setting(
        "A branch to follow, a pattern of tags to follow, or a tag or commit to stay at. If "
        "unset, llama.cpp follows its newest tag, whether a nightly `bNNNN` or a release "
        "`vX.Y.Z`, and other sources follow their default branch. `v*` follows only the releases. "
        "Unattended updates leave out what is newer than `rebuild.commit_age`.",
        None,
        pattern=r"[\w*\[][\w./*?\[\]+-]*",
        example="main",
    )
    sha256: str | None = setting(
        "The archive's checksum.", None, pattern=SHA256, example="64 hex digits"
    )
    subdirectory: str | None = setting(
        "The engine's folder inside the source. If unset, it is searched for.",
        None,
        pattern=r"(?!.*\.\.)[^/].*",
        example="vendor/llama.cpp",
    )


@dataclass(frozen=True, kw_only=True)
class EngineSpec(EngineSource):
    SHORTHAND: ClassVar[str] = "name"

    name: EngineName = setting(
        "The engine. `auto` starts with llama.cpp, and lets tuning change to ik_llama.cpp if that "
        "is faster.",
        "llama.cpp",
    )
    other: EngineSource = setting(
        "The source of the other engine, which tuning compares with this one. If unset, that "
        "engine's own repository.",
        EngineSource(),
    )
    backend: Backend = setting(
        "Whether the model runs on the CPU or a GPU. `auto` chooses by the host's card. With only "
        "built-in graphics it chooses `cpu`, and tuning then tries whether the graphics are "
        "faster.",
        "cpu",
    )
    install_driver: bool = setting(
        "Install the GPU's driver and toolkit from the distribution if need be.", False
    )
    openblas: bool | None = setting(
        "Link llama.cpp with OpenBLAS. This can make prompts slower, so measure it.", None
    )
    compiler: Compiler | None = setting("The compiler. If unset, the host's `cc` and `c++`.", None)
    lto: bool | None = setting("Compile the engine's kernels with link-time optimisation.", None)
    web_ui: bool | None = setting(
        "Let llama.cpp download its own chat page while it builds. If unset, it does so unless "
        "you set `source`.",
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
    jobs: int | None = setting(
        "How many files are compiled at once. If unset, as many as fit in memory.", None, minimum=1
    )

    def with_the_other_source(self) -> "EngineSpec":
        """Turn to the other engine's source, and drop the CMake options meant for this one."""
        return replace(self, cmake={}, **asdict(self.other))


@dataclass(frozen=True, kw_only=True)
class ServerEngine(EngineSource):
    SHORTHAND: ClassVar[str] = "name"

    name: EngineName | None = setting(
        "This server's engine. If it is not the host's, it is built from this block's `source`, "
        "or else from the host's `engine.other`.",
        None,
    )
    backend: Backend | None = setting("Whether this server's model runs on the CPU or a GPU.", None)
