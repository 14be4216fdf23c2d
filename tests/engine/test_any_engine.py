"""One host file on real engines of any age, and real models of each kind."""

import shutil

import pytest

from llamawright.agent.builds.cmake import Project
from llamawright.agent.hardware.software import nvcc_programs
from llamawright.agent.store.layout import Layout
from llamawright.agent.store.state import load_state
from tests.lab.controller import eventually, run_printed_curl
from tests.lab.engines import COMPILE_PATIENCE, YEAR_OLD, build_for_a_card, commit_trees, repository
from tests.lab.installs import from_conda_forge
from tests.lab.ports import free_port
from tests.lab.reporter import Notes
from tests.lab.ssh_host import ssh_host

pytestmark = pytest.mark.engine


@pytest.mark.extended
@pytest.mark.system
def test_a_year_old_llama_cpp_is_upgraded_and_then_one_line_changes_the_engine(smol, tmp_path):
    source = tmp_path / "real"
    commit_trees(source, repository("llama.cpp", YEAR_OLD))
    (tmp_path / "box").mkdir()
    with ssh_host(tmp_path / "box", binds={source: "/srv/real", smol: "/srv/smol.gguf"}) as box:
        box.patience = COMPILE_PATIENCE
        chat = {"model": "/srv/smol.gguf", "context": 2048, "temperature": 0, "cache_ram": "1G", "cache_reuse": 256}
        chat["args"] = ["-fa", "--no-mmap", "--draft-max", "8", "--defrag-thold", "0.1", "--no-webui"]
        # It is flags that are on trial here, and not upstream's speed on so small a model.
        box.write(engine={"name": "llama.cpp", "source": "/srv/real"}, servers={"chat": chat}, gate={"tolerance": 60})
        assert "Paris" in run_printed_curl(box.run("provision").out)
        assert " ".join(chat["args"]) in " ".join(box.server()["argv"])

        newest = commit_trees(source, repository("llama.cpp"), repository("ik_llama.cpp"))
        box.run("rebuild")
        server = box.server()
        assert server["commit"] == newest and server["healthy"]
        assert {"--load-mode", "--cache-ram"} <= set(server["argv"]) and "-fa on" in " ".join(server["argv"])

        box.write(engine={"name": "ik_llama.cpp"})
        done = box.run("provision")
        assert "Paris" in run_printed_curl(done.out) and "`cache_reuse` is left out" in done.err
        assert box.server()["engine"] == "ik_llama.cpp" and "--webui none" in " ".join(box.server()["argv"])


@pytest.fixture
def demo_with(demo):
    """Gives a function that sets what follows the demo's own host file."""
    original = demo.file.read_text()
    yield lambda more: demo.file.write_text(original + more)
    demo.file.write_text(original)
    demo.run("provision", "--yes")  # which removes the servers that were added


def checks_passed(demo, name):
    (root,) = demo.folder.glob("data/llamawright/hosts/demo")
    return load_state(Layout(root)).incumbents()[name].checks_passed


def test_real_encoders_pass_their_checks_and_one_that_converts_badly_is_refused(demo, demo_with):
    encoders = f"""
  embed: {{model: "hf:sentence-transformers/all-MiniLM-L6-v2:F16", kind: embedding, port: {free_port()}}}
  rank: {{model: "hf:cross-encoder/ms-marco-MiniLM-L6-v2:F16", kind: reranking, port: {free_port()}}}
"""
    demo_with(encoders)
    refused = demo.run("provision", expect=1).err  # the converter drops the reranker's pooler
    assert refused.count("is like the original") == 1 and "not like the original: its scores differ" in refused
    demo_with(f"{encoders}gate: {{skip: [probabilities]}}\n")
    done = demo.run("provision", "--json")
    assert all(each["healthy"] for each in done.json["servers"].values())
    assert [len(checks_passed(demo, name)) for name in ("embed", "rank")] == [4, 4]


@pytest.mark.extended
def test_a_real_vision_model_converts_and_sees(demo, demo_with):
    vision = "hf:HuggingFaceTB/SmolVLM-256M-Instruct"
    demo_with(f'  eyes: {{model: "{vision}:Q8_0", mmproj: "{vision}", context: 2048, port: {free_port()}}}\n')
    done = demo.run("provision", "--json")
    assert "is like the original" in done.err and done.json["servers"]["eyes"]["healthy"]
    assert {"vision: red", "vision: blue"} <= set(checks_passed(demo, "eyes"))


def test_cuda_configures_with_the_real_nvcc(tmp_path):
    if not nvcc_programs():
        pytest.skip("there is no CUDA toolkit")
    options = build_for_a_card(tmp_path, "cuda").run("detect", "--json").json["cmake"]
    # Configuring links nothing, so a toolkit that was installed without its libraries will do.
    options |= {f"CUDA_{name}_LIBRARY": shutil.which("true") for name in ("cublas", "cublasLt", "cuda_driver", "nvml")}
    (tree,) = repository("llama.cpp").glob("*/vendor/llama.cpp")
    with (tmp_path / "log").open("w") as log:
        Project(tree, tmp_path / "build", log, Notes()).configure(
            options, [name for name in options if "LIBRARY" in name], ""
        )
    commands = (tmp_path / "build/compile_commands.json").read_text()
    assert "sm_86" in commands and "fattn-vec-instance-q8_0-q8_0" in commands and "q4_0-q4_0" not in commands


@pytest.mark.extended
@pytest.mark.system
def test_doctor_explains_a_packaged_build_without_avx(smol, tmp_path):
    packaged = from_conda_forge("packaged-9222", "llama.cpp=9222=cpu*")
    with ssh_host(tmp_path, binds={packaged: "/opt/packaged", smol: "/srv/smol.gguf"}) as box:
        box.guest.run("systemd-run --uid=llama /opt/packaged/bin/llama-server -m /srv/smol.gguf --port 8888")
        eventually(lambda: box.guest.run("curl -f 127.0.0.1:8888/health", check=False).returncode == 0)
        worst, *rest = box.run("doctor", "--json").json["findings"]
    assert worst["id"] == "slow-build" and "without AVX, AVX2" in worst["cause"] and "Compile it" in worst["fix"]
    assert "blas" in [each["id"] for each in rest]
