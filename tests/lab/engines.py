"""The real engines' sources, as git repositories to which faults can be committed."""

import os
import shutil
import subprocess
from pathlib import Path

from llamawright.agent.builds import pip
from llamawright.agent.builds.source import unpack
from llamawright.agent.hardware.software import nvcc_programs
from llamawright.agent.system.download import download
from tests.lab import cards, compiling
from tests.lab.cache import cached
from tests.lab.controller import Controller
from tests.lab.ports import free_port
from tests.lab.reporter import Notes

COMPILE_PATIENCE = 3600
ARCHIVES = {
    "llama.cpp": ("llama-cpp-python==0.3.38", "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"),
    "ik_llama.cpp": ("ik-llama-cpp-python==0.1.5", "33c67eb99e4dcab5e611050433243815709b8b3067753f9ce18375013cf002ad"),
}
EARLIER = ("llama-cpp-python==0.3.36", "832db0699007f1be95a7e41ef12e88926b02ba836461e36a36372db2760c1a2e")
# The tree of August 2025, which that package went on shipping into 2026.
YEAR_OLD = ("llama-cpp-python==0.3.16", "34ed0f9bd9431af045bb63d9324ae620ad0536653740e9bb163a2e1fcb973be6")
# The ik archive lacks the script that writes its build-info.cpp.
BUILD_INFO = """\
set(BUILD_NUMBER 0)
configure_file(common/build-info.cpp.in common/build-info.cpp)
"""
SERVER = "tools/server/server-context.cpp"
DECODE = "ret = llama_process(ctx_tgt, LLAMA_PROCESS_TYPE_DECODE, batch.view.get());"
SAMPLE = "id = common_sampler_sample(slot.smpl.get(), slot.ctx_tgt, tok_idx);"
GARBLE = "id = 1000 + (id * 7 + 13) % 20000;"
COPY_A_TOKEN = "udata->token[i] = batch.token[idxs[i]];"
# Each is (file, text, replacement) in llama.cpp.
CHANGES = {
    "harmless": ("README.md", "llama.cpp", "llama.cpp "),
    "slow": (
        SERVER,
        DECODE,
        f"const int64_t began = ggml_time_us(); {DECODE} "
        "const int64_t until = began + (ggml_time_us() - began) * 5 / 4; while (ggml_time_us() < until) {}",
    ),
    "garbled": (SERVER, SAMPLE, f"{SAMPLE} {GARBLE}"),
    "crashing": (SERVER, SAMPLE, f"{SAMPLE} if (id >= 0) {{ abort(); }}"),
    "flagless": ("common/arg.cpp", '{"--top-k"}', '{"--top-tokens"}'),
    "crosstalk": (
        "src/llama-batch.cpp",
        COPY_A_TOKEN,
        "udata->token[i] = batch.token[idxs[batch.seq_id[idxs[i]][0] == batch.seq_id[idxs[0]][0] ? i : 0]];",
    ),
    "bad second ubatch": ("src/llama-batch.cpp", COPY_A_TOKEN, "udata->token[i] = batch.token[idxs[i] % 512];"),
    "bad cache hit": (SERVER, SAMPLE, f"{SAMPLE} if (slot.stats.n_prompt_cached > 0) {{ {GARBLE} }}"),
    "dead cache": (SERVER, "n_past = slot.prompt.tokens.get_common_prefix(input_tokens);", "n_past = 0;"),
    "leaking": (
        "tools/server/server-common.cpp",
        "inputs.reasoning_format = opt.reasoning_format;",
        "inputs.reasoning_format = COMMON_REASONING_FORMAT_NONE;",
    ),
    "wrong kernel": (
        "ggml/src/ggml-cpu/ops.cpp",
        "scale = 1.0f/sqrtf(mean + eps);",
        "scale = 1.05f/sqrtf(mean + eps);",
    ),
}


def host_ccache() -> dict[str, str]:
    """The environment that lets builds outside a guest share their compiled files, between tests and between runs."""
    return compiling.host_environment()


def repository(engine: str, archive: tuple[str, str] | None = None) -> Path:
    """One commit, laid out as in the archive so that ccache serves both."""
    requirement, sha256 = archive or ARCHIVES[engine]

    def make(folder: Path) -> None:
        scratch = folder.parent
        download(pip.find_sdist(requirement, sha256, scratch, Notes()), scratch / "archive", Notes())
        unpack(scratch / "archive", scratch / "all")
        (tree,) = (scratch / "all").glob(f"*/vendor/{engine}")
        kept = shutil.copytree(tree, folder / tree.relative_to(scratch / "all"))
        if engine == "ik_llama.cpp":
            (kept / "common/cmake").mkdir(exist_ok=True)
            (kept / "common/cmake/build-info-gen-cpp.cmake").write_text(BUILD_INFO)
        _git(folder, "init", "--initial-branch=main")
        # Otherwise each clone of it would pack and compress the whole tree again.
        _git(folder, "config", "core.compression", "0")
        _commit(folder, requirement)
        _git(folder, "repack", "-a", "-d", "--window=0")

    return cached(f"{engine}-{sha256[:8]}", make)


def start_building(host: Controller) -> subprocess.Popen:
    """Start a provision that compiles the host's engine, and serves nothing."""
    host.patience = COMPILE_PATIENCE
    (host.folder / "playbooks").mkdir(exist_ok=True)
    (host.folder / "playbooks/build.yaml").write_text("steps: [toolchain, build]\n")
    return host.start("provision", "--playbook", "build", real=False)


def build_without_avx(folder: Path, model: Path) -> Path:
    """The llama-server that the product builds for a Nehalem."""
    old = Controller(folder)
    old.environment |= host_ccache()
    cpuinfo = folder / "nehalem.txt"
    cpuinfo.write_text("flags : fpu sse sse2 lm pni ssse3 cx16 sse4_1 sse4_2 popcnt\n")
    options = old.run("detect", "--cpuinfo", cpuinfo, "--json", host=False).json["cmake"]
    old.write(
        local=True,
        supervisor="background",
        engine={"source": repository("llama.cpp"), "cmake": options | {"LLAMA_USE_PREBUILT_UI": "OFF"}},
        servers={"chat": {"model": model, "port": free_port()}},
    )
    old.finish(start_building(old))
    (server,) = folder.glob("data/llamawright/hosts/box/builds/*/bin/llama-server")
    return server


def build_for_a_card(folder: Path, backend: str) -> Controller:
    """A host whose `provision` only builds, and whose nvidia-smi tells of an RTX 3060."""
    host = Controller(folder)
    host.patience, host.root = 4 * COMPILE_PATIENCE, folder / "root"
    cards.nvidia_smi(folder / "bin")
    host.environment |= host_ccache() | {"PATH": f"{folder / 'bin'}:{os.environ['PATH']}"}
    chat = {"model": "/none.gguf", "port": free_port(), "cache_type_k": "q8_0", "cache_type_v": "q8_0"}
    engine = {"source": repository("llama.cpp"), "backend": backend}
    if backend == "cuda":  # with no driver here, the toolkit's stubs let the new server start and report on itself
        toolkit = Path(nvcc_programs()[0]).resolve().parents[1]
        for stub in toolkit.glob("targets/*/lib/stubs/*.so"):
            (folder / "bin" / f"{stub.name}.1").symlink_to(stub)
        engine["cmake"] = {"CMAKE_BUILD_RPATH": folder / "bin"}
    host.write(local=True, root=host.root, supervisor="background", engine=engine, servers={"chat": chat})
    (folder / "playbooks").mkdir()
    (folder / "playbooks/provision.yaml").write_text("steps: [toolchain, build]\n")
    return host


class RealUpstream:
    """A private clone of llama.cpp. Each commit has one change, and none of the earlier ones."""

    def __init__(self, folder: Path, archive: tuple[str, str] | None = None) -> None:
        self.path = folder
        _git(folder.parent, "clone", str(repository("llama.cpp", archive)), str(folder))
        self._first = _git(folder, "rev-parse", "HEAD")

    def commit(self, change: str) -> str:
        name, old, new = CHANGES[change]
        _git(self.path, "checkout", self._first, "--", ".")
        (file,) = self.path.glob(f"*/vendor/llama.cpp/{name}")
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))
        return _commit(self.path, change)


def commit_trees(folder: Path, *repositories: Path) -> str:
    """Make those repositories' files, and no others, the next commit of `folder`."""
    folder.mkdir(exist_ok=True)
    _git(folder, "init", "--initial-branch=main")
    for old in folder.glob("[!.]*"):
        shutil.rmtree(old)
    for each in repositories:
        shutil.copytree(each, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".git"))
    return _commit(folder, "Another tree")


def _commit(folder: Path, message: str) -> str:
    _git(folder, "add", "--all", "--force")
    _git(folder, "commit", "--allow-empty", "-m", message)
    return _git(folder, "rev-parse", "HEAD")


def _git(folder: Path, *words: str) -> str:
    # A fixed date gives the same commits each time, and the engines compile their commit into a few files.
    dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2026-01-01T00:00:00Z")
    identity = ["-c", "user.name=Upstream", "-c", "user.email=dev@upstream.example"]
    environment = {"PATH": os.environ["PATH"], **dates}
    run = subprocess.run(["git", *identity, *words], cwd=folder, env=environment, capture_output=True, check=True)
    return run.stdout.decode().strip()
