"""Cards, toolkits and drivers, from typed tool output."""

import io
import os
import subprocess
from dataclasses import replace

import pytest

from llamawright.agent.builds import toolkits
from llamawright.agent.builds.cmake import Project
from llamawright.agent.builds.recipe import Recipe
from llamawright.agent.errors import DoesNotBuild, Failure
from llamawright.agent.hardware import drivers, software
from llamawright.agent.hardware.facts import read_facts
from llamawright.agent.hardware.gpu import Gpu, backend_for, is_used_by, memory_used_by, parse_gpus, read_gpus
from llamawright.agent.spec import EngineSpec, ServerSpec
from tests.lab import cards
from tests.lab.reporter import Notes

RADEON = Gpu("Radeon", "gfx1100", 24 << 30, 0, 0, "AMD")


@pytest.fixture
def tools(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    cards.program(tmp_path / "bin", "nvidia-smi", "echo 'Failed to initialize NVML: version mismatch'; exit 18")
    return tmp_path / "bin"


def recipe(gpus, backend="cuda", driver="nvidia 580.65", engine="llama.cpp", cmake=(), **server):
    facts = read_facts()
    facts = replace(facts, gpus=tuple(gpus), software=replace(facts.software, driver=driver))
    spec = EngineSpec(name=engine, backend=backend, cmake=dict(cmake))
    return Recipe(spec, facts, [ServerSpec(model=(), **server)])


def options(*arguments, **settings):
    return recipe(*arguments, **settings).cmake()


def card(capability):
    return parse_gpus("\n".join(f"A card, {each}, 12288, 300, [N/A]" for each in capability.split()))


def test_each_vendor_is_found_on_the_bus(tmp_path, tools):
    cards.pci_device(tmp_path, "0000:00:01.0", "0x1234", "0x1111")  # QEMU's own display
    cards.pci_device(tmp_path, "0000:00:02.0", "0x8086", "0x46a6")
    cards.pci_device(tmp_path, "0000:00:1f.6", "0x8086", "0x15bc", "0x020000")
    assert backend_for(read_gpus(tmp_path), has_rocm=True) == "cpu"
    cards.pci_device(tmp_path, "0000:03:00.0", "0x8086", "0xe20b")
    assert backend_for(read_gpus(tmp_path), has_rocm=True) == "vulkan"
    cards.pci_device(
        tmp_path, "0000:04:00.0", "0x1002", "0x744c", mem_info_vram_total=24 << 30, mem_info_vram_vendor="hynix"
    )
    (node := tmp_path / "sys/class/kfd/kfd/topology/nodes/1").mkdir(parents=True)
    (node / "properties").write_text(f"simd_count 192\ngfx_target_version 110000\ndevice_id {0x744C}\n")
    assert read_gpus(tmp_path)[-1] == replace(RADEON, name="AMD GPU 744c")
    assert [backend_for(read_gpus(tmp_path), has_rocm) for has_rocm in (True, False)] == ["hip", "vulkan"]
    cards.pci_device(tmp_path, "0000:05:00.0", "0x10de", "0x2504")
    assert backend_for(read_gpus(tmp_path), has_rocm=True) == "cuda"  # though its driver does not answer
    with pytest.raises(Failure, match=r"no working card.*version mismatch"):
        options(read_gpus(tmp_path))
    cards.nvidia_smi(tools)
    assert [each.name for each in read_gpus(tmp_path) if each.vendor == "NVIDIA"] == ["NVIDIA GeForce RTX 3060"]


@pytest.mark.parametrize(
    ("capability", "driver", "installed", "chosen"),
    [
        ("8.6", "580.65", ["13.0.88", "12.4.131"], "13.0.88"),
        ("8.6", "550.163", ["13.0.88", "12.4.131"], "12.4.131"),
        ("6.1", "580.65", ["13.0.88", "12.9.86"], "12.9.86"),
        ("8.6", "595.1", ["13.2.51", "13.0.88"], "13.0.88"),
        ("8.6", "595.1", ["13.2.78", "13.2.86"], "13.2.86"),
        ("8.6", "535.247", ["12.9.86", "12.8.93", "12.6.85"], "12.6.85"),
        ("8.6", "535.247", ["12.8.93"], "needs driver 550 or later"),
        ("12.0", "580.65", ["12.8.93"], "12.8.93"),
        ("12.1", "580.65", ["12.8.93", "12.9.86"], "12.9.86"),
        ("10.3 12.0", "580.65", ["12.8.93"], "the card needs CUDA 12.9"),
        ("12.0", "580.65", ["12.4.131"], "the card needs CUDA 12.8"),
        ("6.1", "580.65", ["13.0.88"], "dropped cards of compute capability 6.1"),
        ("8.6", "550.163", ["13.0.88"], "needs driver 580 or later, and 550.163 is loaded"),
        ("8.6", "580.65", [], "there is no nvcc"),
    ],
)
def test_the_toolkit_suits_the_card_and_the_driver(tmp_path, tools, monkeypatch, capability, driver, installed, chosen):
    cards.program(tools, "g++", "echo 12")
    programs = {version: cards.nvcc(tmp_path / version, version) for version in installed}
    monkeypatch.setattr(software, "nvcc_programs", lambda: list(programs.values()))
    if chosen in programs:
        found = options(card(capability), driver=f"nvidia {driver}")
        assert found["CMAKE_CUDA_COMPILER"] == programs[chosen] and "CMAKE_CUDA_HOST_COMPILER" not in found
        assert "CMAKE_CUDA_FLAGS" not in found
        assert found["CMAKE_CUDA_ARCHITECTURES"] == f"{capability.replace('.', '')}-real"
    else:
        with pytest.raises(Failure, match=chosen):
            options(card(capability), driver=f"nvidia {driver}")


def test_a_toolkit_that_cannot_compile_here_is_passed_over(tmp_path, tools, monkeypatch):
    cards.program(tools, "g++", "echo 12")
    programs = [cards.nvcc(tmp_path / "clashing", "13.0.88", error=cards.RSQRT)]
    monkeypatch.setattr(software, "nvcc_programs", lambda: programs)
    with pytest.raises(Failure, match=r"(?s)CUDA 13\.0.*cannot compile here.*rsqrt.*CUDA 13\.2\.2 or later"):
        options(card("8.6"))
    programs.append(cards.nvcc(tmp_path / "newer", "13.2.51"))
    assert options(card("8.6"))["CMAKE_CUDA_COMPILER"] == programs[1]


@pytest.mark.parametrize(("own", "flags"), [({}, "-Xcicc -O1"), ({"CMAKE_CUDA_FLAGS": "-g"}, "-g -Xcicc -O1")])
def test_a_toolkit_that_miscompiles_gets_its_workaround(tools, monkeypatch, own, flags):
    cards.program(tools, "g++", "echo 12")
    programs = [cards.nvcc(tools, "13.2.78")]
    monkeypatch.setattr(software, "nvcc_programs", lambda: programs)
    assert options(card("12.0"), cmake=own)["CMAKE_CUDA_FLAGS"] == flags


def test_cmake_takes_its_libraries_from_the_toolkit_that_compiles(tmp_path, tools, monkeypatch):
    """Like both engines, this looks for the toolkit before it enables CUDA."""
    cards.program(tools, "g++", "echo 12")
    programs = [cards.nvcc(tools, "13.0.88"), cards.nvcc(tmp_path / "cuda-12.4/bin", "12.4.131")]
    monkeypatch.setattr(software, "nvcc_programs", lambda: programs)
    script = "cmake_minimum_required(VERSION 3.18)\nproject(a NONE)\nfind_package(CUDAToolkit QUIET)\n"
    (tmp_path / "CMakeLists.txt").write_text(script + 'message(FATAL_ERROR "<${CUDAToolkit_NVCC_EXECUTABLE}>")')
    wanted = recipe(card("8.6"), driver="nvidia 550.163")
    definitions = [f"-D{name}={value}" for name, value in wanted.cmake().items()]
    configure = ["cmake", "-S", tmp_path, "-B", tmp_path / "build", *definitions]
    assert f"<{programs[1]}>" in subprocess.run(configure, capture_output=True, text=True).stderr
    fingerprint = wanted.fingerprint
    monkeypatch.setattr(toolkits, "implied_by", lambda options: {})
    assert wanted.fingerprint == fingerprint  # so hosts that were built without it are not rebuilt


@pytest.mark.parametrize(
    ("cmake", "nvcc", "standard"),
    [("3.25.1", "12.4.131", "17"), ("3.28.3", "11.8.89", "17"), ("3.25.2", "12.0.76", None)],
)
def test_tools_that_have_no_cuda_20_are_asked_for_17(tools, cmake, nvcc, standard):
    cards.nvcc(tools, nvcc), cards.program(tools, "g++", "echo 11")
    cards.program(tools, "cmake", f"echo cmake version {cmake}")
    assert options(card("8.6"), engine="ik_llama.cpp").get("CMAKE_CUDA_STANDARD") == standard


@pytest.mark.parametrize(
    ("library", "cause", "blames_the_source"),
    [("CUDA::cublas", "without cuBLAS", False), ("Other::one", r"links to:\s+Other::one\s+but .* not found", True)],
)
def test_a_library_that_cmake_misses_is_named(tmp_path, library, cause, blames_the_source):
    script = "cmake_minimum_required(VERSION 3.18)\nproject(a C)\nadd_executable(a a.c)\n"
    (tmp_path / "CMakeLists.txt").write_text(f"{script}target_link_libraries(a {library})")
    (tmp_path / "a.c").touch()
    with pytest.raises(Failure, match=cause) as refusal:
        Project(tmp_path, tmp_path / "build", io.StringIO(), Notes()).configure({}, [], "")
    assert isinstance(refusal.value, DoesNotBuild) == blames_the_source


def test_tools_that_only_a_login_or_root_has_on_its_path_are_found(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(software, "ROOT", tmp_path)
    places = ("usr/local/cuda/bin", "usr/local/cuda-12.4/bin", "opt/cuda/bin")
    assert [cards.nvcc(tmp_path / place, "12.4.131") for place in places] == software.nvcc_programs()
    cards.program(tmp_path / "usr/sbin", "modinfo", "echo 590.1")
    monkeypatch.setattr(software, "_loaded_driver", lambda module: "nvidia 580.1")
    assert software.driver_awaiting_reboot() == "nvidia 590.1"


def test_a_cache_type_that_cuda_has_no_kernel_for_is_not_asked_of_cmake(tools):
    cards.nvcc(tools, "13.0.88"), cards.program(tools, "g++", "echo 12")
    assert options(card("8.6"), cache_type_k="iq4_nl", cache_type_v="iq4_nl")["GGML_CUDA_FA_QUANTS"] == "f16-f16"


@pytest.mark.parametrize(
    ("files", "integrated"),
    [({}, False), ({"mem_info_vram_vendor": "unknown", "hwmon/hwmon2/in1_label": "vddnb"}, True)],
    ids=["an RX 580, whose memory names no maker", "an APU on an older kernel, whose memory does"],
)
@pytest.mark.usefixtures("tools")
def test_built_in_graphics_are_told_from_a_card(tmp_path, files, integrated):
    memory = {"mem_info_vram_total": 8 << 30, "mem_info_gtt_total": 16 << 30, "mem_info_gtt_used": 3}
    cards.pci_device(tmp_path, "0000:04:00.0", "0x1002", "0x67df", **memory, **files)
    (found,) = read_gpus(tmp_path)
    assert (found.integrated, found.borrowable, found.borrowed) == (integrated, 16 << 30, 3)


def test_too_old_a_rocm_is_neither_installed_nor_chosen_and_its_upgrade_is_seen(tools, make_host):
    cards.program(tools, "apt-get", f'echo "$@" >> {tools}/log')
    cards.program(tools, "apt-cache", "echo 'Version: 5.2.3-8'")
    cards.program(tools, "sudo", 'shift 2; exec "$@"')
    with pytest.raises(Failure, match=r"(?s)has ROCm 5\.2\.3.*backend: vulkan"):
        drivers.install([drivers.ROCM], "hip", Notes(), tools / "mark", "1")
    assert "install" not in (tools / "log").read_text()
    host = make_host(engine=EngineSpec(backend="auto"))
    host.facts = replace(host.facts, gpus=(RADEON,))
    for version, backend in (("5.2.21153", "vulkan"), ("6.4.43482", "hip")):
        cards.program(tools, "hipconfig", f"echo {version}")
        assert host.engine_of("chat").backend == backend
        assert f"ROCm {version}" in read_facts().software.toolkit


def test_an_older_compiler_and_the_cache_types_in_use(tools):
    cards.nvcc(tools, "12.4.131"), cards.program(tools, "g++", "echo 15")
    older = cards.program(tools, "g++-13", "echo 13")
    found = options(card("8.6"), cache_type_k="q8_0", cache_type_v="q4_0")
    assert (found["CMAKE_CUDA_HOST_COMPILER"], found["GGML_CUDA_FA_QUANTS"]) == (older, "f16-f16;q8_0-q4_0")
    assert options(card("8.6"), engine="ik_llama.cpp", args=("-ctk", "q6_0"))["GGML_CUDA_FA_ALL_QUANTS"] == "ON"


def test_hip_and_vulkan_and_what_ik_cannot_use(tools):
    cards.program(
        tools, "hipconfig", "case $1 in --version) echo 6.4.43482;; --rocmpath) echo /r;; *) echo /r/llvm;; esac"
    )
    expected = {"GGML_HIP": "ON", "GPU_TARGETS": "gfx1100", "CMAKE_HIP_COMPILER": "/r/llvm/clang++", "GGML_CUDA": "OFF"}
    assert options([RADEON], "hip").items() >= expected.items()
    assert options([RADEON], "vulkan")["GGML_VULKAN"] == "ON"
    cards.program(tools, "hipconfig", "echo 5.7.31921")
    with pytest.raises(Failure, match=r"needs ROCm 6\.3 or later; the host has ROCm 5\.7"):
        options([RADEON], "hip")
    for gpus, backend in (([RADEON], "vulkan"), (card("6.1"), "cuda")):
        with pytest.raises(Failure, match="only CUDA, on Turing or newer"):
            options(gpus, backend, engine="ik_llama.cpp")


@pytest.mark.parametrize(
    ("file", "text", "used"),
    [
        ("proc/7/maps", "200000000-200200000 rw-s 00000000 00:05 9 /dev/nvidiactl", False),
        ("proc/7/maps", "200000000-200200000 rw-s 00000000 00:05 9 /dev/nvidia0", True),
        ("proc/7/fdinfo/5", "drm-driver:\tamdgpu\ndrm-memory-vram:\t12 KiB\ndrm-total-cycles-rcs:\t999999999", False),
        ("proc/7/fdinfo/5", "drm-driver:\txe\ndrm-total-vram0:\t4096 MiB", True),
        ("proc/7/task/9/comm", "llama-server\n", False),
        ("proc/7/task/9/comm", "llvmpipe-0\n", True),
        ("sys/class/kfd/kfd/proc/7/vram_1234", f"{1 << 32}\n", True),
    ],
)
def test_whether_a_process_uses_a_gpu(tmp_path, tools, file, text, used):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(text)
    assert is_used_by(7, tmp_path) == used


def test_how_much_of_the_cards_memory_a_process_holds(tmp_path, tools):
    (tmp_path / "proc/7/fdinfo").mkdir(parents=True)
    (tmp_path / "proc/7/fdinfo/5").write_text("drm-memory-vram:\t2048 KiB\ndrm-total-vram:\t2 MiB\n")
    assert (memory_used_by(7, tmp_path), memory_used_by(8, tmp_path)) == (2 << 20, 0)
    cards.program(tools, "nvidia-smi", "echo '7, 100'; echo '77, 5'; echo '7, 20'; echo '8, [N/A]'")
    assert (memory_used_by(7, tmp_path), memory_used_by(8, tmp_path)) == (120 << 20, 0)


@pytest.mark.parametrize(("system", "expected"), [("debian", "nvidia-driver"), ("ubuntu", "ubuntu-drivers-common")])
def test_the_driver_and_toolkit_come_from_the_distribution(tools, monkeypatch, system, expected):
    bare = (Gpu("NVIDIA GPU 2504", "", 0, 0, 0),)
    for name in ("apt-get", "ubuntu-drivers", "modprobe"):
        cards.program(tools, name, f'echo $NEEDRESTART_SUSPEND {name} "$@" >> {tools}/log')
    cards.program(tools, "sudo", 'shift 2; exec "$@"')
    monkeypatch.setattr("platform.freedesktop_os_release", lambda: {"ID": system})
    monkeypatch.setattr(software, "nvcc_programs", list)
    monkeypatch.setattr(drivers, "read_gpus", lambda: bare)
    with pytest.raises(Failure, match="Reboot the host"):
        drivers.install(drivers.missing("cuda", bare), "cuda", Notes(), tools / "mark", "1")
    log = (tools / "log").read_text()
    assert {expected, "nvidia-cuda-toolkit"} <= set(log.split()) and log.endswith("modprobe nvidia\n")
    assert ("1 ubuntu-drivers install" in log) == (system == "ubuntu")
    assert drivers.missing("cuda", card("8.6")) == ["the CUDA toolkit"]


@pytest.mark.parametrize(
    ("complaint", "before_a_reboot", "afterwards"),
    [
        ("No such device", "Reboot the host", "open kernel module"),
        ("Key was rejected by service", "Secure Boot", "Secure Boot"),
        ("Module nvidia not found in directory /lib/modules/6.12", "Reboot the host", "kernel's headers"),
    ],
)
def test_a_driver_that_does_not_load_says_why_and_asks_for_one_reboot_at_most(
    tools, monkeypatch, complaint, before_a_reboot, afterwards
):
    cards.program(tools, "apt-get", ":"), cards.program(tools, "sudo", 'shift 2; exec "$@"')
    cards.program(tools, "modprobe", f"echo 'modprobe: ERROR: {complaint}'; exit 1")
    monkeypatch.setattr("platform.freedesktop_os_release", lambda: {"ID": "debian"})
    monkeypatch.setattr(drivers, "read_gpus", lambda: (Gpu("NVIDIA GPU 2b85", "", 0, 0, 0),))
    for boot, advice in (("1", before_a_reboot), ("1", before_a_reboot), ("2", afterwards), ("2", afterwards)):
        with pytest.raises(Failure, match=f"(?s){complaint}.*Failed to initialize NVML") as refusal:
            drivers.install([drivers.NVIDIA_DRIVER], "cuda", Notes(), tools / "mark", boot)
        assert advice in refusal.value.fix
