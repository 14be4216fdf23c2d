"""advise, and what provision finds out from a header. The models are sparse files of any size."""

import struct

import pytest

from llamawright.agent.hardware.resources import read_memory
from tests.lab import cards, gguf
from tests.lab.controller import run_printed_curl
from tests.lab.hub import Hub

MEMORY = read_memory().total
REPOSITORY = "lab/Big-GGUF"


def publish(hub, name, share_of_memory, bits, **keys):
    """Only the header has any content."""
    model = gguf.dense(millions=share_of_memory * MEMORY * 8 / bits / 1e6, **keys)
    hub.add_header(REPOSITORY, f"Big-{name}.gguf", *gguf.header(*model, bits=bits))


@pytest.fixture
def hub(local):
    with Hub() as hub:
        local.write(hf_endpoint=hub.url)
        yield hub


def test_advise_reads_only_headers_and_recommends_what_fits(local, hub):
    for name, bits in (("IQ2_M", 2.7), ("Q4_K_M", 4.8), ("Q8_0", 8.5)):
        publish(hub, name, bits * 0.13, bits)
    hub.add(REPOSITORY, {"Big-Q6_K.gguf": b"<html>", "Big-Q5_0.gguf": struct.pack("<4sIQQ", b"GGUF", 3, 1 << 60, 0)})
    advice = local.run("advise", "--model", f"hf:{REPOSITORY}", "--context", "16k", "--json").json
    assert {each["name"]: each["fits"] for each in advice["choices"]} == {"IQ2_M": "ram", "Q4_K_M": "ram", "Q8_0": "no"}
    assert (advice["model"], advice["cache_type"]) == (f"hf:{REPOSITORY}/Big-Q4_K_M.gguf", "f16")
    small, middle, large = advice["choices"]
    assert small["speed"] > middle["speed"] > 0 and (middle["longest_context"], large["longest_context"]) == (32768, 0)
    assert middle["cache"] == 16384 * gguf.LAYERS * gguf.KV_HEADS * gguf.HEAD * 2 * 2
    assert {each["basis"] for each in advice["statements"]} == {"measured", "computed", "rule of thumb"}
    assert "claims" in advice["unreadable"][0] and "begins with" in advice["unreadable"][1]
    assert all(request.headers["Range"] for request in hub.requests if request.server == "cdn")
    assert not local.root.exists() and not (local.folder / "data").exists()


def test_with_a_card_it_names_vllm_only_for_requests_that_come_at_once(local, tmp_path):
    cards.nvidia_smi(tmp_path / "bin")
    local.environment["PATH"] = f"{tmp_path / 'bin'}:{local.environment['PATH']}"
    model = gguf.write(tmp_path / "a-Q4_K_M.gguf", *gguf.dense(millions=8000), bits=4.8)
    shown = local.run("advise", "--model", model, host=False).out
    assert "on the GPU" in shown and "Serve it with llama.cpp" in shown
    assert local.run("advise", "--model", model, "--concurrency", 8, "--json").json["runtime"] == "vLLM or SGLang"


@pytest.mark.parametrize(
    ("share", "keys", "context", "message"),
    [
        (1.5, {}, 4096, "a smaller quantisation"),
        (0.5, {"context_length": 1 << 30}, 1 << 29, "Set `context: "),
        (0.01, {"architecture": "brandnew"}, 4096, "lacks the architecture `brandnew`"),
    ],
)
def test_what_cannot_run_is_refused_before_its_download(local, hub, share, keys, context, message):
    publish(hub, "Q4_K_M", share, 4.8, **keys)
    local.write(servers={"chat": {"model": f"hf:{REPOSITORY}", "context": context}})
    assert message in local.run("provision", expect=2).err
    assert all(request.headers["Range"] for request in hub.requests if request.server == "cdn")
    assert not any(local.root.glob("builds/*"))


def test_a_missing_or_short_file_and_what_the_engine_refuses_cost_no_compile(local, hub, tmp_path):
    def refusal(**chat):
        local.write(servers={"chat": chat})
        said = local.run("provision", expect=None)
        assert said.status and not any(local.root.glob("builds/*"))
        return " ".join(said.err.split())

    (tmp_path / "short.gguf").write_bytes(local.model.read_bytes()[:-100])
    hub.add(REPOSITORY, {"Big-Q4_K_M.gguf": local.model})
    assert "has no Q8_0" in refusal(model=f"hf:{REPOSITORY}:Q8_0")
    assert "misspelt, private or gated" in refusal(model="hf:lab/nothing")
    assert "cut short" in refusal(model=tmp_path / "short.gguf")
    assert "no file" in refusal(model=local.model, mmproj=tmp_path / "absent.gguf")
    local.write(engine={"name": "ik_llama.cpp"})
    assert "both `mmproj` and a `draft`" in refusal(mmproj=local.model, draft=local.model)


def test_weights_that_llama_cpp_repacks_count_twice_when_the_file_is_locked(local, tmp_path):
    model = gguf.write(tmp_path / "a.gguf", *gguf.dense(millions=MEMORY * 0.6 * 8 / 4.5e6), kind=12, bits=4.5)
    local.write(servers={"chat": {"model": model, "context": 4096}})
    assert "twice" not in local.run("plan").err
    local.write(servers={"chat": {"args": ["--mlock"]}})
    refusal = local.run("plan", expect=2).err
    assert "twice, which `load_mode: none` would not" in refusal and "`chat` needs about" in refusal


def test_force_overrides_and_the_prompt_cache_is_bounded_by_what_is_left(local, tmp_path):
    model = gguf.write(tmp_path / "big.gguf", *gguf.dense(millions=MEMORY * 1.1 / 4e6))
    local.write(servers={"chat": {"model": model, "ubatch": 4096, "threads": 999}})
    assert "`ubatch` is cut down" in local.run("check").err
    forced = local.run("provision", "--force")
    assert "`threads` is 999" in forced.err and "Paris" in run_printed_curl(forced.out)
    assert "--cache-ram 0" in " ".join(local.server()["argv"])
    assert local.run("provision", "--json").json["changed"] is False
    smaller = gguf.write(tmp_path / "smaller.gguf", *gguf.dense(millions=(MEMORY - 3.5 * 2**30) / 4e6))
    local.write(servers={"chat": {"model": smaller}})
    local.run("provision")
    assert "--cache-ram 1024" in " ".join(local.server()["argv"])
