import pytest

from llamawright.agent.measure.profiles import profile
from llamawright.agent.measure.stopwatch import _Stream
from llamawright.agent.measure.work import Timing
from llamawright.agent.spec.answers import Limits
from llamawright.bench.contenders import Contender
from llamawright.bench.rounds import Case
from llamawright.bench.run import diagnose, run_bench
from tests.lab.ports import free_port
from tests.lab.reporter import Notes


def test_contenders_take_turns_on_the_same_unrepeated_requests():
    asked = []

    def contender(name, seconds, tokens):
        def answer(questions):
            asked.append((name, str([each.body for each in questions])))
            return [Timing(seconds, 3 * seconds, 200, tokens) for _ in questions]

        return Contender(name, answer)

    (case,) = run_bench([contender("a", 2, 41), contender("b", 1, 21)], [Case(256, 2)], None, 4, Notes()).cases
    assert "".join(name for name, _ in asked[2:]) == "abbaabba"
    assert asked[2][1] == asked[3][1] and len({requests for _, requests in asked[2:]}) == 4
    values = {metric: figure.value for metric, figure in case.servers["a"].values.items()}
    assert values == pytest.approx(
        {"prompt": 200, "generation": 10, "first_token": 2, "latency": 6, "throughput": 82 / 6}
    )
    assert (case.servers["b"].ratios["prompt"].value, case.servers["b"].ratios["generation"].value) == (2, 1)
    assert not case.same_work


@pytest.mark.parametrize(
    ("prompt", "generation", "bound", "lever"),
    [(90, 17, "memory", "smaller quantisation"), (10, 5, "compute", "repacking"), (90, 5, "overhead", "threads")],
)
def test_the_bound_and_the_lever_that_is_left(prompt, generation, bound, lever):
    found = diagnose(Limits(4096, 40e9, {"256": 2 * 10**9}, False, False, False), 256, prompt, generation)
    assert (found.limit, found.share, found.bound) == (20, generation / 20, bound) and lever in found.lever


def test_a_host_beside_a_url_that_needs_a_key(local):
    local.write(servers={"chat": {"api_key": True, "context": 1024}})
    local.run("provision")
    key, url = (local.root / "keys/chat").read_text().strip(), local.server()["url"]
    assert "refused the API key" in local.run("bench", "--url", url, expect=1).err
    local.environment["THE_KEY"] = key
    words = ["--url", url, "--key-env", "THE_KEY", "--rounds", 1, "--depth", "128,2k", "--workload", "parsing"]
    result = local.run("bench", *words, "--json")
    shallow, deep, _, together = result.json["cases"]
    assert shallow["same_work"] and list(shallow["servers"]) == ["box", url.removeprefix("http://")]
    assert 80 < shallow["servers"]["box"]["prompt_tokens"] < 150
    assert deep["servers"]["box"]["fault"] == "its context holds 1024 tokens"
    assert (together["concurrency"], together["servers"]["box"]["checked"]) == (2, 2)
    found = result.json["diagnoses"]["box"]
    assert 1e8 < found["bandwidth"] < 2e12 and found["bytes_per_token"] > 2 * 128 * 2 * 32 * 2
    shown = local.run("bench", *words)
    assert "bound by" in shown.out and "to the first" in shown.out
    assert key not in result.out + result.err + shown.out + shown.err


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ([], 2, "nothing to measure"),
        (["--url", "http://me:pw@127.0.0.1"], 2, "--key-env"),
        (["--url", "http://llm.example"], 2, "not a server's URL"),
        (["--url", "127.0.0.1:1", "--depth", "deep"], 2, "--depth"),
        (["--url", "127.0.0.1:1", "--model", "a,b"], 2, "2 item(s) for 1 URL(s)"),
        (["--url", "127.0.0.1:1", "--workload", "parse"], 2, "Did you mean `parsing`?"),
        (["--url", "127.0.0.1:{port}"], 1, "Check that it is running"),
    ],
)
def test_bad_input(controller, words, status, said):
    words = [word.format(port=free_port()) for word in words]
    assert said in controller.run("bench", *words, host=False, expect=status).err


@pytest.mark.parametrize(
    ("counts", "is_known"),
    [
        ({"usage": {"prompt_tokens": 900}}, False),
        ({"usage": {"prompt_tokens": 900, "prompt_tokens_details": {"cached_tokens": None}}}, False),
        ({"usage": {"prompt_tokens": 900, "prompt_tokens_details": {"cached_tokens": 0}}}, True),
        ({"timings": {"prompt_n": 20}}, True),
    ],
)
def test_a_prompt_that_may_have_been_cached_has_no_speed_unless_the_server_says_what_it_read(counts, is_known):
    def answer(questions):
        stream = _Stream()
        stream.add({"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}], **counts}, 1)
        return [stream.timing(question, 2) for question in questions]

    result = run_bench([Contender("a", answer)], [Case(256), Case(None)], profile("parsing"), 2, Notes())
    assert ["prompt" in case.servers["a"].values for case in result.cases] == [True, is_known]
