import hashlib
import io
import shutil
import subprocess
import tarfile
import zipfile
from contextlib import nullcontext
from pathlib import Path

import pytest

from llamawright.agent.builds import cmake
from llamawright.agent.builds.sandbox import in_build_sandbox
from llamawright.agent.builds.source import Source, unpack
from llamawright.agent.errors import BadInput, Failure
from llamawright.agent.hardware.cpu import Cpu, parse_cpuinfo, read_cpu
from llamawright.agent.hardware.isa import FEATURES
from llamawright.agent.spec import EngineSpec
from tests.lab.upstream import Upstream

DAY = 86400


def lay_out(host, **engine):
    source = Source(host, EngineSpec(**engine))
    commit = source.newest()
    return Path(in_build_sandbox(host, str, lambda: str(source.lay_out(commit).folder)))


def archive(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name in files:
            tar.addfile(tarfile.TarInfo(name))
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, "/etc"
        tar.addfile(link)
    return buffer.getvalue()


def test_refs_follow_tags_a_branch_or_a_pin(make_host, tmp_path):
    upstream = Upstream(tmp_path / "up")
    first, aged = upstream.head, upstream.commit(age_days=10)
    aged_untagged, young = upstream.commit(age_days=5, tag=False), upstream.commit(age_days=1)
    tip = upstream.commit(age_days=0, tag=False)

    def newest(ref=None, age=0, current=None):
        return Source(make_host(), EngineSpec(source=f"file://{upstream.path}", ref=ref)).newest(age, current)

    assert [newest(), newest(age=3 * DAY), newest("b100[12]")] == [young, aged, aged]
    assert [newest("master"), newest("master", 3 * DAY)] == [tip, aged_untagged]
    assert [newest("b1001", 999 * DAY), newest(aged[:7])] == [first, aged]
    assert newest(age=3 * DAY, current=young) == young  # never backwards
    with pytest.raises(BadInput, match="no branch, tag or commit `nonesuch`"):
        newest("nonesuch")


def test_releases_take_over_where_the_nightly_tags_end(make_host, tmp_path):
    def release(name, age_days):
        commit = upstream.commit(age_days=age_days, tag=False)
        subprocess.run(["git", "tag", name], cwd=upstream.path, check=True)
        return commit

    def newest(ref=None):
        return Source(make_host(), EngineSpec(source=f"file://{upstream.path}", ref=ref)).newest()

    upstream = Upstream(tmp_path / "up")
    first_release, nightly = release("v1.0.0", 20), upstream.commit(age_days=10)
    assert (newest(), newest("v*")) == (nightly, first_release)
    assert release("v1.1.0", 5) == newest()


def test_ik_follows_its_branch_and_not_its_stale_tag(make_host, tmp_path):
    upstream = Upstream(tmp_path / "up", "ik_llama.cpp")
    subprocess.run(["git", "tag", "b2"], cwd=upstream.path, check=True)
    tip = upstream.commit()
    assert Source(make_host(), EngineSpec(name="ik_llama.cpp", source=str(upstream.path))).newest() == tip


def test_a_plain_folder_is_copied_and_its_changes_are_seen(make_host, tmp_path):
    folder = Upstream(tmp_path / "up").path
    shutil.rmtree(folder / ".git")
    (folder / ".git").write_text("gitdir: ../../.git/modules/gone\n")
    copy = lay_out(make_host(), source=str(folder))
    assert copy != folder and not (copy / ".git").exists()
    (folder / "new.txt").touch()
    assert (lay_out(make_host(), source=str(folder)) / "new.txt").exists()


def test_the_engine_is_found_inside_a_python_package(make_host, hub, monkeypatch):
    data = archive(["a-1/CMakeLists.txt", "a-1/vendor/e/CMakeLists.txt", "a-1/vendor/e/ggml/CMakeLists.txt"])
    hub.publish_sdist("a-b", "a_b-1.0.tar.gz", data)
    monkeypatch.setenv("PIP_INDEX_URL", f"{hub.url}/simple")
    with pytest.raises(Failure, match="discarded"):
        lay_out(make_host(), source="a-b==1.0", sha256="0" * 64)
    found = lay_out(make_host(), source="A_b==1.0", sha256=hashlib.sha256(data).hexdigest())
    assert found.parts[-3:] == ("a-1", "vendor", "e")


def test_pips_own_settings_name_the_index_with_no_environment_made(make_host, hub, monkeypatch, tmp_path):
    data = archive(["a-1/CMakeLists.txt"])
    hub.publish_sdist("a", "a-1.tar.gz", data)
    (tmp_path / "pip.conf").write_text(f"[download]\nindex-url = {hub.url}/simple\n")
    monkeypatch.delenv("PIP_INDEX_URL", raising=False)
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    host = make_host()
    assert lay_out(host, source="a==1", sha256=hashlib.sha256(data).hexdigest()).name == "a-1"
    assert not (host.layout.work / "venv").exists()


@pytest.mark.parametrize("name", ["../escaped", "a/../../escaped", "/escaped"])
def test_an_archive_cannot_write_outside_its_folder(tmp_path, name):
    (tmp_path / "a.tgz").write_bytes(archive([name]))
    with pytest.raises(Failure, match="outside its folder"):
        unpack(tmp_path / "a.tgz", tmp_path / "in")
    assert [path.name for path in tmp_path.iterdir()] == ["a.tgz"]


def test_an_assembler_that_is_too_old_steps_the_build_down(tmp_path, monkeypatch):
    cpu = parse_cpuinfo("flags : lm avx avx2 avx_vnni avx512f avx512cd avx512vl avx512dq avx512bw avx512_vnni")
    (tmp_path / "cc").write_text('#!/bin/sh\n! grep -q "{vex}" "$3"\n')
    (tmp_path / "cc").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    assert cmake.beyond_the_toolchain("cc", cpu, tmp_path) == ["AVX-VNNI"]


def test_this_toolchain_assembles_every_probe(tmp_path):
    """A probe with a typo would switch its feature off on every machine."""
    architecture = read_cpu().architecture
    flags = tuple(flag for feature in FEATURES[architecture] for flag in feature.cpu_flags.split())
    assert cmake.beyond_the_toolchain("cc", Cpu(architecture, "", flags), tmp_path) == []


def test_the_clone_before_this_one_is_kept(make_host, tmp_path):
    host = make_host()
    upstreams = [Upstream(tmp_path / name) for name in "abc"]
    sources = [Source(host, EngineSpec(source=f"file://{each.path}")) for each in upstreams]
    commits = [source.newest() for source in sources]
    for source, commit in zip(sources, commits, strict=True):
        source.lay_out(commit)
    for each in upstreams:
        each.path.rename(each.path.with_suffix(".gone"))
    assert (sources[1].lay_out(commits[1]).folder / "commit.json").exists()
    assert (sources[2].lay_out(commits[2]).folder / "commit.json").exists()
    with pytest.raises(Failure):
        sources[0].lay_out(commits[0])


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE, "zip"])
def test_a_link_in_an_archive_leads_nowhere(tmp_path, kind):
    (outside := tmp_path / "outside").mkdir()
    if kind == "zip":
        with zipfile.ZipFile(tmp_path / "a", "w") as zipped:
            zipped.writestr("../outside/escaped", "")
    else:
        with tarfile.open(tmp_path / "a", "w") as tar:
            link = tarfile.TarInfo("door")
            link.type, link.linkname = kind, str(outside)
            tar.addfile(link), tar.addfile(tarfile.TarInfo("door/escaped"))
    with pytest.raises(Failure) if kind == "zip" else nullcontext():
        unpack(tmp_path / "a", tmp_path / "in")
    assert not any(outside.iterdir())
