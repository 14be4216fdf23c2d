"""From a CPU's flags to build options. The expectations are each CPU's known features, not the table's output."""

import pytest

from llamawright.agent.engines import engine_named
from llamawright.agent.errors import BadInput
from llamawright.agent.hardware.cpu import parse_cpuinfo
from llamawright.agent.hardware.isa import hidden_features
from llamawright.agent.spec import EngineSpec

HASWELL = "SSE42 AVX AVX2 FMA F16C BMI2"
ZEN_4 = f"{HASWELL} AVX512 AVX512_VBMI AVX512_VNNI AVX512_BF16"
EVERYTHING = f"{ZEN_4} AVX_VNNI AMX_TILE AMX_INT8 AMX_BF16"
X86 = {
    "kvm64-guest": "",
    "qemu-x86-64-v2-aes-guest": "SSE42",
    "westmere-xeon-l5640-dual": "SSE42",
    "silvermont-celeron-j1900": "SSE42",
    "ivybridge-xeon-e5-2650-v2": "SSE42 AVX F16C",
    "piledriver-fx-8350": "SSE42 AVX F16C FMA",
    "haswell-xeon-e5-2680-v3": HASWELL,
    "broadwell-xeon-e5-2690-v4": HASWELL,
    "zen1-ryzen-1600": HASWELL,
    "zen2-threadripper-3960x": HASWELL,
    "zen3-ryzen-5950x": HASWELL,
    "alderlake-core-i7-1270p": f"{HASWELL} AVX_VNNI",
    "gracemont-n100": f"{HASWELL} AVX_VNNI",
    "skylake-sp-xeon-6132": f"{HASWELL} AVX512",
    "icelake-xeon-8370c-guest": f"{HASWELL} AVX512",
    "cascadelake-xeon-8260m": f"{HASWELL} AVX512 AVX512_VNNI",
    "zen4-epyc-9654": ZEN_4,
    "sapphirerapids-xeon-8480": EVERYTHING,
}
ARM = {
    "raspberry-pi-4": "armv8-a",
    "raspberry-pi-5": "armv8.2-a+dotprod+fp16",
    "graviton3": "armv8.2-a+dotprod+fp16+i8mm+sve",
}
OWN = {
    "flags : lm sse2": "",
    "flags : lm sse4_2 avx avx2 fma f16c bmi2 avx512f avx512cd avx512_vnni avx512_vbmi2": HASWELL,  # no BW, DQ or VL
    "flags : lm sse4_2 avx2 fma f16c": "SSE42",  # a hypervisor that masks AVX alone
    "flags : lm sse4_2 avx avx2 fma f16c bmi2 avx_vnni\n\nflags : lm sse4_2 avx avx2 fma f16c bmi2": HASWELL,
}


def options(engine_name, text):
    engine, cpu = engine_named(engine_name), parse_cpuinfo(text)
    return engine.cmake_options(EngineSpec(), cpu, engine.usable_features(cpu))


def assert_x86(text, expected):
    on = expected.split()
    wanted = {f"GGML_{name}": "ON" if name in on else "OFF" for name in EVERYTHING.split()} | {"GGML_NATIVE": "OFF"}
    assert wanted.items() <= options("llama.cpp", text).items()
    if "AVX2" not in on:
        with pytest.raises(BadInput, match="needs AVX2"):
            options("ik_llama.cpp", text)
        return
    ik = options("ik_llama.cpp", text)
    wanted["GGML_AVXVNNI"] = wanted.pop("GGML_AVX_VNNI")
    lacks = {"GGML_SSE42", "GGML_BMI2", "GGML_AMX_TILE", "GGML_AMX_INT8", "GGML_AMX_BF16"}
    assert {name: ik.get(name) for name in wanted} == wanted | dict.fromkeys(lacks)
    flags = ik["GGML_ARCH_FLAGS"].split(";")
    assert ("-mavx512vl" in flags, "-mavx512dq" in flags) == ("AVX512" in on,) * 2
    assert ("-mavxvnni" in flags) == ("AVX_VNNI" in on)


def assert_arm(text, architecture):
    mainline = options("llama.cpp", text)
    assert mainline["GGML_CPU_ARM_ARCH"] == architecture and "GGML_AVX2" not in mainline
    if "dotprod" in architecture:
        assert options("ik_llama.cpp", text)["GGML_ARCH_FLAGS"] == f"-march={architecture}"
    else:
        with pytest.raises(BadInput, match="needs DOTPROD"):
            options("ik_llama.cpp", text)


def test_every_capture(shared):
    captures = {path.stem: path.read_text() for path in (shared / "data/cpuinfo").glob("*.txt")}
    assert captures.keys() == X86.keys() | ARM.keys()
    for name, expected in X86.items():
        assert_x86(captures[name], expected)
    for name, expected in ARM.items():
        assert_arm(captures[name], expected)


@pytest.mark.parametrize("text", OWN)
def test_odd_x86_cpus(text):
    assert_x86(text, OWN[text])


def test_arm():
    assert_arm("Features : fp asimd", "armv8-a")
    assert_arm("Features : fp asimd fphp asimdhp asimddp i8mm", "armv8.2-a+dotprod+fp16+i8mm")


@pytest.mark.parametrize("text", ["", "hello", "Features : half thumb neon vfpv4", "flags : fpu sse2"])
def test_what_is_not_a_64_bit_cpu_is_refused(text):
    with pytest.raises(BadInput, match="no x86-64 or aarch64"):
        parse_cpuinfo(text)


def test_what_a_hypervisor_hides():
    guest = parse_cpuinfo("flags : lm sse4_2 hypervisor")
    assert hidden_features(guest, ["sse4_2", "avx", "avx2", "vmx"]) == ["AVX", "AVX2"]
