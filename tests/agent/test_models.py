import hashlib
from pathlib import Path

import pytest

from llamawright.agent.builds.recipe import Recipe
from llamawright.agent.builds.source import Source
from llamawright.agent.builds.store import make_build
from llamawright.agent.errors import Failure
from llamawright.agent.hardware.resources import Memory
from llamawright.agent.models import convert, store
from llamawright.agent.models import hub as hub_api
from llamawright.agent.models.convert import Tools
from llamawright.agent.models.reference import parse_hub
from llamawright.agent.models.store import ensure_model, find_model
from llamawright.agent.spec import EngineSpec, GateSpec, ModelSource
from llamawright.agent.system import download
from llamawright.agent.system.download import Remote
from tests.lab.upstream import Upstream

GGUF = b"GGUF" + bytes(range(256)) * 400
SHA256 = hashlib.sha256(GGUF).hexdigest()
REPOSITORY = [
    "mmproj-F16.gguf",
    "mtp-m-Q8_0.gguf",
    "m-BF16.gguf",
    "m-Q4_K_M.gguf",
    "m-UD-Q4_K_M.gguf",
    "m-Q8_0.gguf",
    "m.q4_k.gguf",
    "IQ4_XS/m-IQ4_XS-00001-of-00002.gguf",
    "IQ4_XS/m-IQ4_XS-00002-of-00002.gguf",
]


def get(host, source, converter=None, token=None, **more):
    return ensure_model(host, [ModelSource(source=source, **more)], converter, token)


def choose(source):
    return [
        each.url for each in hub_api.choose_gguf({path: Remote(path, path) for path in REPOSITORY}, parse_hub(source))
    ]


@pytest.mark.parametrize(
    ("source", "files"),
    [
        ("hf:a/b", ["m-Q4_K_M.gguf"]),
        ("hf:a/b:Q4_K", ["m.q4_k.gguf"]),
        ("hf:a/b:q8_0", ["m-Q8_0.gguf"]),
        ("hf:a/b:UD-Q4_K_M", ["m-UD-Q4_K_M.gguf"]),
        ("hf:a/b:IQ4_XS", REPOSITORY[-2:]),
        ("hf:a/b/IQ4_XS/m-IQ4_XS-00002-of-00002.gguf", REPOSITORY[-2:]),
        ("hf:a/b/mtp-m-Q8_0.gguf", ["mtp-m-Q8_0.gguf"]),
    ],
)
def test_choosing_a_repositorys_files(source, files):
    assert choose(source) == files


GPT_OSS = {"gpt-oss-20b-Q8_0-00001-of-00002.gguf": 6, "gpt-oss-20b-Q8_0-00002-of-00002.gguf": 6}
GPT_OSS |= {f"{kind}-gpt-oss-20b-Q8_0.gguf": 1 for kind in ("eagle3", "dflash", "dspark")}
WITH_MTP_LAYERS = {"Qwen-27B-MTP-IQ4_KS.gguf": 15, "Qwen-27B-MTP-BF16.gguf": 54, "mmproj-BF16.gguf": 1}


@pytest.mark.parametrize(
    ("gigabytes", "quantisation", "draft", "chosen"),
    [
        (GPT_OSS, "Q8_0", False, "gpt-oss-20b-Q8_0-00001-of-00002.gguf"),
        (WITH_MTP_LAYERS, "BF16", False, "Qwen-27B-MTP-BF16.gguf"),
        (WITH_MTP_LAYERS | {"Qwen-27B-IQ5_KS.gguf": 18}, "IQ4_KS", False, "Qwen-27B-MTP-IQ4_KS.gguf"),
        ({"gemma-Q8_0.gguf": 8, "mtp-gemma-Q8_0.gguf": 1}, "Q8_0", True, "mtp-gemma-Q8_0.gguf"),
        ({"a-long-name-Q8_0.gguf": 8, "a-MTP-Q8_0.gguf": 1}, "Q8_0", False, "a-long-name-Q8_0.gguf"),
        ({"small-Q8_0.gguf": 1}, "Q8_0", True, "small-Q8_0.gguf"),
    ],
)
def test_a_model_is_told_from_its_companions(gigabytes, quantisation, draft, chosen):
    files = {path: Remote(path, path, size << 30) for path, size in gigabytes.items()}
    assert hub_api.choose_gguf(files, parse_hub(f"hf:a/b:{quantisation}"), draft=draft)[0].name == chosen


def test_a_file_too_large_to_be_sent_whole_comes_in_ranges(make_host, hub, monkeypatch):
    hub.add("a/b", {"m-Q4_K_M.gguf": GGUF})
    hub.largest_piece = 40_000
    monkeypatch.setattr(download, "LARGEST_RANGE", 30_000)
    assert Path(get(make_host(hf_endpoint=hub.url), "hf:a/b").path).read_bytes() == GGUF


def test_the_hubs_rate_limit_is_waited_out_and_then_a_token_is_suggested(make_host, hub, monkeypatch):
    hub.add("a/b", {"m-Q4_K_M.gguf": GGUF})
    host, pauses = make_host(hf_endpoint=hub.url), []
    monkeypatch.setattr(download.time, "sleep", pauses.append)
    hub.rate_limited = 99
    with pytest.raises(Failure, match=r"(?s)429.*HF_TOKEN"):
        get(host, "hf:a/b")
    pauses.clear()
    hub.rate_limited = 1
    assert get(host, "hf:a/b").size == len(GGUF) and pauses == [217]


def test_a_quantisation_that_is_not_there_lists_those_that_are():
    with pytest.raises(Failure, match=r"(?s)has no F16.*m-BF16\.gguf"):
        choose("hf:a/b:F16")


def test_a_split_model_resumes_after_a_cut(make_host, hub):
    hub.add("a/b", dict.fromkeys(REPOSITORY, GGUF))
    hub.cut_after = 50_000
    model = get(make_host(hf_endpoint=hub.url), "hf:a/b:IQ4_XS")
    assert [path.read_bytes() for path in Path(model.path).parent.iterdir()] == [GGUF, GGUF]
    assert model.path.endswith("-00001-of-00002.gguf") and model.sha256 == (SHA256, SHA256)
    assert any(str(request.headers["Range"]).startswith("bytes=50000-") for request in hub.requests)


def test_a_server_that_ignores_ranges_still_gives_a_whole_file(make_host, hub):
    hub.cut_after, hub.ignore_range = 50_000, True
    model = get(make_host(), hub.publish("m.gguf", GGUF), sha256=(SHA256,))
    assert Path(model.path).read_bytes() == GGUF


def test_a_corrupt_download_is_discarded_and_the_next_run_succeeds(make_host, hub):
    hub.add("a/b", {"m-Q4_K_M.gguf": GGUF})
    host, hub.corrupt = make_host(hf_endpoint=hub.url), True
    with pytest.raises(Failure, match=f"not {SHA256}"):
        get(host, "hf:a/b")
    assert not list(host.layout.models.iterdir())
    hub.corrupt = False
    assert Path(get(host, "hf:a/b").path).read_bytes() == GGUF


def test_a_gated_model_says_what_it_needs(make_host, hub):
    hub.add("a/b", {"m-Q4_K_M.gguf": GGUF}, token="hf_x")
    with pytest.raises(Failure, match="HF_TOKEN"):
        get(make_host(hf_endpoint=hub.url), "hf:a/b")
    assert get(make_host(hf_endpoint=hub.url), "hf:a/b", token="hf_x").size == len(GGUF)


def test_a_url_with_no_checksum_warns_and_its_query_is_never_shown(make_host, hub):
    host = make_host()
    model = get(host, hub.publish("m.gguf", GGUF) + "?signature=hush")
    assert SHA256 in host.reporter.warnings[0]
    assert "hush" not in str([host.reporter.notes, host.reporter.warnings, model])


def test_what_is_not_a_model_is_refused(make_host, hub, tmp_path):
    (tmp_path / "m-00001-of-00002.gguf").write_bytes(GGUF)
    with pytest.raises(Failure, match=r"no file .*m-00002-of-00002.gguf"):
        get(make_host(), "~/m-00001-of-00002.gguf")
    with pytest.raises(Failure, match="not a GGUF file: it begins with b'<htm'"):
        get(make_host(), hub.publish("page.gguf", b"<html>Sign in</html>"))


def test_a_file_on_the_host_is_looked_at_again_when_it_changes(make_host, tmp_path):
    (file := tmp_path / "m.gguf").write_bytes(GGUF)
    host, sources = make_host(), [ModelSource(source=str(file))]
    assert ensure_model(host, sources, None) == find_model(host, sources)
    file.write_bytes(GGUF * 2)
    assert find_model(host, sources) is None


@pytest.mark.parametrize(("quantisation", "ending"), [("Q8_0", b"converted to q8_0"), ("q6_k", b"quantized to Q6_K")])
def test_safetensors_are_converted_with_the_engines_own_tools(make_host, hub, tmp_path, quantisation, ending):
    hub.add("a/b", {"config.json": b"{}", "model.safetensors": b"weights", "onnx/model.onnx": b"", "README.md": b""})
    host, engine = make_host(hf_endpoint=hub.url), EngineSpec(source=str(Upstream(tmp_path / "up").path))
    source = Source(host, engine)
    build = make_build(host, Recipe(engine, host.facts, []), source.newest(), 0)
    model = get(host, f"hf:a/b:{quantisation}", lambda: Tools(source, build, "chat", recipe=None, work=None))
    assert Path(model.path).read_bytes().strip().endswith(ending)
    assert not any("onnx" in request.path for request in hub.requests)
    assert not list(host.layout.downloads.iterdir())


def test_a_converted_model_is_held_to_its_sha256(make_host, hub, monkeypatch):
    hub.add("a/b", {"config.json": b"{}", "model.safetensors": b"weights"})
    monkeypatch.setattr(store, "convert", lambda *given: given[4].write_bytes(GGUF))
    host = make_host(hf_endpoint=hub.url)
    with pytest.raises(Failure, match=f"has the checksum {SHA256}, not 0{{64}}"):
        get(host, "hf:a/b:Q8_0", lambda: None, sha256=("0" * 64,))
    assert host.state.models == {}
    assert get(host, "hf:a/b:Q8_0", lambda: None, sha256=(SHA256.upper(),)).sha256 == (SHA256,)


@pytest.mark.parametrize(("free", "why"), [(1, "too little memory"), (1 << 40, "does not load")])
def test_a_conversion_that_cannot_be_compared_with_the_original_stops(make_host, tmp_path, monkeypatch, free, why):
    monkeypatch.setattr(convert, "read_memory", lambda: Memory(free, free))
    monkeypatch.setattr(convert, "binary", lambda *_: "false")
    (tmp_path / "model.safetensors").write_bytes(GGUF)
    conversion = convert.Conversion(None, "chat", tmp_path, tmp_path / "model.gguf", python=None)
    with pytest.raises(Failure, match=rf"(?s){why}.*gate.skip: \[probabilities\]"):
        convert.require_fidelity(make_host(), conversion)
    convert.require_fidelity(make_host(gate=GateSpec(skip=("probabilities",))), conversion)


def test_each_source_that_a_refusal_offers_can_be_pasted():
    with pytest.raises(hub_api.NotThere) as caught:
        choose("hf:a/b:Q6K")
    offered = [line.strip() for line in caught.value.fix.splitlines()[1:]]
    assert offered and all(source.removeprefix("hf:a/b/") in choose(source) for source in offered)
    assert parse_hub("hf:a/b:m-Q6_K.gguf") == parse_hub("hf:a/b/m-Q6_K.gguf")


def test_the_failure_of_an_only_source_has_no_heading():
    failure = store.no_source_worked([ModelSource(source="/a.gguf")], [Failure("It is gone.")])
    assert failure.cause == "/a.gguf: It is gone."
