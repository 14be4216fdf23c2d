"""Choosing, verifying and unpacking upstream's archives."""

import io
import tarfile
from dataclasses import replace

import pytest

from llamawright.agent.builds import prebuilt
from llamawright.agent.builds.recipe import Recipe, settings_key
from llamawright.agent.builds.source import Source
from llamawright.agent.builds.store import find_build
from llamawright.agent.errors import Failure
from llamawright.agent.hardware.facts import read_facts
from llamawright.agent.hardware.gpu import Gpu
from llamawright.agent.spec import EngineSpec
from llamawright.agent.store.programs import binary
from tests.lab.releases import Releases, pack, programs_of
from tests.lab.upstream import Upstream

KINDS = ("x64", "arm64", "s390x", "vulkan-x64", "vulkan-arm64", "cuda-12.8-x64", "cuda-13.5-x64", "rocm-10.0-x64")
NAMES = [f"llama-b1-bin-ubuntu-{kind}.tar.gz" for kind in (*KINDS, "sycl-fp16-x64", "openvino-2026.4.1-x64")]
NAMES += [f"cudart-{name}" for name in NAMES if "cuda" in name] + ["llama-b1-bin-macos-x64.tar.gz"]


def tar_of(*members):
    """Each is a file's name and its content, or a link's name, target and type."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, content, *kind in members:
            info = tarfile.TarInfo(name)
            info.mode = 0o6777
            if kind:
                info.type, info.linkname = kind[0], content
            else:
                info.size = len(content)
            tar.addfile(info, None if kind else io.BytesIO(content))
    return buffer.getvalue()


@pytest.fixture(scope="module")
def upstream(tmp_path_factory):
    folder = tmp_path_factory.mktemp("upstream")
    upstream = Upstream(folder / "source")
    upstream.archive_of_b1001 = pack(programs_of(upstream, folder / "build"), "b1001")
    return upstream


@pytest.fixture
def releases():
    with Releases() as server:
        yield server


def try_to_get(make_host, upstream, releases, /, **settings):
    engine = EngineSpec(**{"source": str(upstream.path), "releases": releases.url} | settings)
    host = make_host(engine=engine)
    recipe = Recipe(engine, host.facts, [])
    return host, recipe, prebuilt.try_to_get(host, recipe, upstream.head)


def test_an_archive_becomes_a_build_that_is_never_taken_for_the_hosts_own(make_host, upstream, releases):
    releases.publish("b1001", upstream.archive_of_b1001)
    host, recipe, build = try_to_get(make_host, upstream, releases)
    assert (build.title, build.commit) == ("llama.cpp b1001, prebuilt", upstream.head)
    assert binary(host.layout, build, "libllama.so").read_bytes() == b"a library"
    assert find_build(host, recipe, upstream.head) is None and not recipe.is_met_by(build, upstream.head, ())
    assert not list(host.layout.downloads.iterdir())
    assert settings_key(replace(recipe.spec, prebuilt=False, releases=None)) == settings_key(recipe.spec)


def test_each_fallback_says_why_and_leaves_no_build(make_host, upstream, releases):
    sound = upstream.archive_of_b1001
    lacks_a_library = b"#!/bin/sh\necho libssl.so.3: cannot open shared object file; exit 127\n"
    programs = [(f"llama-b1001/llama-{name}", lacks_a_library) for name in ("server", "quantize")]

    def why():
        host, _, build = try_to_get(make_host, upstream, releases)
        assert build is None and not list(host.layout.builds.iterdir())
        (warning,) = host.reporter.warnings
        return warning

    assert "No archives of b1001 have been published" in why()
    for data, fields, words in [
        (sound, {"digest": None}, "no published checksum"),
        (sound, {"digest": f"sha256:{'0' * 64}"}, "so it was discarded"),
        (sound, {"kind": "s390x"}, "has no archive for cpu"),
        (sound, {"state": "open"}, "has no archive for cpu"),
        (sound, {"browser_download_url": upstream.path.as_uri()}, "not offered over HTTPS"),
        (sound, {"name": 7}, "did not answer with a release"),
        (sound[: len(sound) // 2], {}, "is damaged"),
        (b"<html>", {}, "is damaged"),
        (tar_of(programs[0]), {}, "has no llama-quantize"),
        (tar_of(*programs), {}, "libssl.so.3: cannot open"),
    ]:
        releases.publish("b1001", data, **fields)
        assert words in why()
    releases.is_over_the_limit = True
    assert "GitHub limits" in why()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"prebuilt": False}, "`engine.prebuilt` is false"),
        ({"releases": None}, "this `engine.source`"),
        ({"name": "ik_llama.cpp"}, "ik_llama.cpp publishes no"),
        ({"cmake": {"GGML_RPC": "ON"}}, "`engine.cmake`"),
        ({"web_ui": False}, "`engine.web_ui`"),
    ],
)
def test_what_the_host_file_rules_out_is_not_asked_for(make_host, upstream, releases, settings, words):
    host, _, build = try_to_get(make_host, upstream, releases, **settings)
    assert build is None and words in host.reporter.notes[0] and not releases.requests


def test_upstream_itself_has_archives_by_default(make_host):
    host = make_host()
    assert prebuilt.obstacle(host, Recipe(EngineSpec(), host.facts, [])) is None


def test_a_first_build_takes_no_tag_that_upstream_has_yet_to_build(make_host, tmp_path):
    upstream = Upstream(tmp_path / "young")
    aged = upstream.head
    upstream.commit(age_days=0.01)
    assert Source(make_host(), EngineSpec(source=str(upstream.path))).first_commit() == aged


@pytest.mark.parametrize(
    ("processor", "backend", "card", "expected"),
    [
        ("x86_64", "cpu", None, "x64"),
        ("aarch64", "cpu", None, "arm64"),
        ("aarch64", "vulkan", None, "vulkan-arm64"),
        ("x86_64", "cuda", ("8.6", "590.1"), "cuda-12.8-x64"),
        ("x86_64", "cuda", ("8.6", "470.1"), "needs driver"),
        ("x86_64", "hip", None, "needs ROCm 10"),
        ("riscv64", "cpu", None, "no archive for cpu on riscv64"),
    ],
)
def test_the_archive_suits_the_machine(monkeypatch, processor, backend, card, expected):
    monkeypatch.setattr(prebuilt, "rocm_version", lambda: (6, 4))
    facts = read_facts()
    facts = replace(facts, cpu=replace(facts.cpu, architecture=processor))
    if card:
        software = replace(facts.software, driver=f"nvidia {card[1]}")
        facts = replace(facts, gpus=(Gpu("a card", card[0], 1, 0, 0),), software=software)
    assets = [prebuilt.Asset(name, "", 1) for name in NAMES]
    if expected not in KINDS:
        with pytest.raises(Failure, match=expected):
            prebuilt.choose(assets, "b1", backend, facts)
        return
    name = f"llama-b1-bin-ubuntu-{expected}.tar.gz"
    chosen = [asset.name for asset in prebuilt.choose(assets, "b1", backend, facts)]
    assert chosen == [name, *([f"cudart-{name}"] if card else [])]


@pytest.mark.parametrize(
    "member",
    [
        ("../outside", b""),
        ("top/../../outside", b""),
        ("/outside", b""),
        ("top/link", "../outside", tarfile.SYMTYPE),
        ("top/link", "..", tarfile.SYMTYPE),
        ("top/link", "/outside", tarfile.LNKTYPE),
        ("top/pipe", "", tarfile.FIFOTYPE),
    ],
)
def test_an_archive_reaches_nothing_outside_its_folder(tmp_path, member):
    (tmp_path / "archive").write_bytes(tar_of(("top/program", b"text"), member))
    with pytest.raises(Failure, match="not safe"):
        prebuilt.unpack(tmp_path / "archive", tmp_path / "bin")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["archive", "bin", "program"]
    assert (tmp_path / "bin/program").stat().st_mode & 0o7777 == 0o755
