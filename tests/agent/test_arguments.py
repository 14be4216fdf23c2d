import pytest

from llamawright.agent.engines import arguments, engine_named, flags
from llamawright.agent.engines.defaults import for_a_quick_start, with_defaults
from llamawright.agent.errors import Unfit
from llamawright.agent.hardware.facts import read_facts
from llamawright.agent.spec import EngineSpec, ModelSource, ServerSpec
from tests.lab.reporter import Notes

NGRAM = {"speculation": "ngram-mod", "ngram_lookup": 3, "draft_length": 4}


def negotiated(engine, refused=(), notes=None, in_use=(), **settings):
    server = ServerSpec(model=(), **settings)

    def complaint(words):
        groups = {" ".join(group) for group in flags.by_flag(words)}
        return "error: unknown" if {*words, *(f"={group}" for group in groups)} & set(refused) else None

    return " ".join(arguments.for_binary(engine_named(engine), server, 6, complaint, in_use, notes or Notes()))


def test_threads_follow_the_usable_cores_unless_the_user_chose():
    assert negotiated("llama.cpp") == "--threads 6 --jinja"
    assert negotiated("llama.cpp", args=("-t", "2")) == "--jinja -t 2"


@pytest.mark.parametrize(
    ("engine", "refused", "settings", "expected"),
    [
        ("llama.cpp", [], {"speculation": "mtp"}, "--spec-type draft-mtp"),
        ("llama.cpp", [], {"draft": (ModelSource(source="/d"),)}, "--spec-type draft-simple"),
        ("ik_llama.cpp", [], {"speculation": "mtp"}, "--spec-type mtp"),
        ("ik_llama.cpp", ["mtp"], {"speculation": "mtp"}, "-mtp"),
        ("ik_llama.cpp", [], NGRAM, "--spec-type ngram-mod:n_max=4,ngram_size_n=3"),
        (
            "ik_llama.cpp",
            ["ngram-mod:n_max=4,ngram_size_n=3"],
            NGRAM,
            "--spec-type ngram-mod --draft-max 4 --spec-ngram-size-n 3",
        ),
        ("llama.cpp", [], {"speculation": "mtp", "draft_length": 2}, "--spec-type draft-mtp --spec-draft-n-max 2"),
        ("llama.cpp", [], {"repack": False}, "--no-repack"),
        ("llama.cpp", [], {"load_mode": "mlock"}, "--load-mode mlock"),
        ("llama.cpp", ["--load-mode"], {"load_mode": "mlock"}, "--no-mmap --mlock"),
        ("ik_llama.cpp", [], {"load_mode": "mmap+mlock"}, "--mlock"),
    ],
)
def test_a_setting_takes_the_spelling_that_the_binary_accepts(engine, refused, settings, expected):
    assert negotiated(engine, refused, **settings) == f"--threads 6 --jinja {expected}"


@pytest.mark.parametrize(
    ("share_of_memory", "backend", "settings", "repacks"),
    [
        (0.2, "cpu", {}, True),
        (0.5, "cpu", {}, False),
        (0.2, "cuda", {}, False),
        (0.2, "cpu", {"load_mode": "mmap"}, False),
        (0.2, "cpu", {"repack": False}, False),
    ],
)
def test_ik_repacks_by_default_only_where_that_costs_nothing(share_of_memory, backend, settings, repacks):
    facts, engine = read_facts(), EngineSpec(name="ik_llama.cpp", backend=backend)
    server = with_defaults(ServerSpec(model=(), **settings), engine, facts, share_of_memory * facts.memory.total)
    assert server.repack is repacks


@pytest.mark.parametrize(
    ("settings", "lean"),
    [({"cache_type_k": "q8_0"}, True), ({"cache_type_v": "q4_0"}, False), ({"args": ("-ctk", "q4_0")}, False)],
)
def test_ik_gets_the_cache_kernels_that_are_in_use(settings, lean):
    assert bool(engine_named("ik_llama.cpp").leaner_build_options([ServerSpec(model=(), **settings)])) == lean


def test_only_a_speed_flag_may_be_left_out():
    notes = Notes()
    assert "autotune" not in negotiated("ik_llama.cpp", ["--spec-autotune"], notes, speculation_autotune=True)
    assert "`speculation_autotune` is left out" in notes.notes[0]
    with pytest.raises(Unfit, match=r"--no-warmup.*error: unknown"):  # unless the incumbent is using it
        negotiated("llama.cpp", ["--no-warmup"], in_use=("--no-warmup",), warmup=False)
    with pytest.raises(Unfit, match="preserve_reasoning"):
        negotiated("ik_llama.cpp", preserve_reasoning=True)
    with pytest.raises(Unfit, match="`--gone -1`, from the setting `args`"):
        negotiated("llama.cpp", ["--gone"], args=("--seed", "1", "--gone", "-1", "--metrics"))


@pytest.mark.parametrize(
    ("engine", "refused", "args", "expected"),
    [
        ("llama.cpp", "", "-fa --no-mmap --draft-max 4", "-fa --no-mmap --draft-max 4"),
        ("llama.cpp", "=-fa", "-fa --seed 1", "-fa on --seed 1"),
        ("llama.cpp", "on", "-fa on", "-fa"),
        ("llama.cpp", "-no-fa", "-no-fa", "--flash-attn off"),
        ("llama.cpp", "--no-mmap --mlock", "--mlock --no-mmap", "--load-mode mlock"),
        ("ik_llama.cpp", "--load-mode", "--load-mode mmap+mlock", "--mlock"),
        ("llama.cpp", "mtp --draft-max", "--spec-type mtp --draft-max 4", "--spec-type draft-mtp --spec-draft-n-max 4"),
        (
            "llama.cpp",
            "mtp:n_max=1,p_min=0.0",
            "--spec-type mtp:n_max=1,p_min=0.0",
            "--spec-type draft-mtp --spec-draft-n-max 1 --spec-draft-p-min 0.0",
        ),
        ("ik_llama.cpp", "--draft-max", "--spec-type mtp --draft-max 4", "--spec-type mtp:n_max=4"),
        ("ik_llama.cpp", "draft-mtp mtp", "--spec-type draft-mtp", "-mtp"),
        ("ik_llama.cpp", "-fmoe", "-fmoe -mla 2", "-mla 2"),
        ("llama.cpp", "-rtr -mla", "-rtr -mla 2 --seed 1", "--seed 1"),
        ("ik_llama.cpp", "--no-webui --no-ui all -kvu", "--no-webui -ngl all -kvu", "--webui none -ngl 999"),
    ],
)
def test_args_follow_what_the_binary_accepts(engine, refused, args, expected):
    notes, words = Notes(), tuple(args.split())
    in_use = words if "-fmoe" in words else ()
    assert negotiated(engine, refused.split(), notes, in_use, args=words) == f"--threads 6 --jinja {expected}"
    assert bool(notes.notes) == bool(refused)


def test_an_arg_that_changes_answers_is_never_left_out():
    with pytest.raises(Unfit, match="`-ser 30,1`"):
        negotiated("llama.cpp", ["-ser"], args=("-ser", "30,1"))
    with pytest.raises(Unfit, match="unified_kv"):
        negotiated("ik_llama.cpp", ["-kvu"], args=("-kvu", "-np", "4"))


@pytest.mark.parametrize("engine", ["llama.cpp", "ik_llama.cpp"])
def test_reasoning_and_its_budget_on_either_engine_and_on_a_tree_without_the_flag(engine):
    assert "--reasoning on --reasoning-budget 0 --jinja" in negotiated(engine, reasoning="on", reasoning_budget=0)
    assert "--reasoning-budget 99 --reasoning-budget-message" in negotiated(engine, reasoning_budget=99)
    assert '--chat-template-kwargs {"enable_thinking": false}' in negotiated(engine, ["--reasoning"], reasoning="off")


@pytest.mark.parametrize(
    ("settings", "stages"),
    [
        ({"speculation": "suffix"}, ["suffix:n_max=3,n_min=1,p_min=0.5,suffix_min_match_len=2,suffix_max_depth=6"]),
        (
            {"speculation": "suffix", "draft_length": 7, "suffix_corpus": "/a,b.json"},
            [r"suffix:n_max=7,n_min=1,p_min=0.5,suffix_min_match_len=2,suffix_corpus=/a\,b.json,suffix_max_depth=10"],
        ),
        (
            {"speculation": "mtp", "mtp_heads": 2, "lookup_first": "ngram-mod", "lookup_length": 4},
            ["ngram-mod:n_max=4", "mtp:heads=2"],
        ),
    ],
)
def test_each_stage_of_speculation_has_its_own_keys(settings, stages):
    _, *found = negotiated("ik_llama.cpp", **settings).split(" --spec-type ")
    assert found == stages


def test_a_speed_sample_turns_the_suffix_tree_off_and_leaves_the_drafting_model_on():
    server = ServerSpec(model=(), speculation="mtp", lookup_first="suffix")
    stages = engine_named("ik_llama.cpp").steady_drafts(server)["speculative"]["stages"]
    assert stages == [{"type": "suffix", "n_max": 0, "n_min": 0}, {"type": "mtp"}]


@pytest.mark.parametrize(
    ("engine", "server", "skips"),
    [
        ({}, {"context": 4096}, True),
        ({}, {}, False),  # it shortens the context to what fits
        ({"backend": "cuda"}, {"context": 4096}, False),
        ({"cmake": {"GGML_SYCL": "ON"}}, {"context": 4096}, False),
        ({}, {"context": 4096, "args": ("--rpc", "box.example:50052")}, False),
    ],
)
def test_llama_cpp_skips_its_fitting_only_where_that_can_change_nothing(engine, server, skips):
    environment = for_a_quick_start(ServerSpec(model=(), **server), EngineSpec(**engine))
    assert environment == ({"LLAMA_ARG_FIT": "off"} if skips else {})
