import pytest

from llamawright.agent.engines import arguments, engine_named
from llamawright.agent.errors import Unfit
from llamawright.agent.spec import ModelSource, ServerSpec
from tests.lab.reporter import Notes


def negotiated(engine, refused=(), notes=None, in_use=(), **settings):
    options = arguments.wanted_options(engine_named(engine), ServerSpec(model=(), **settings), cores=6)

    def complaint(words):
        return "error: unknown" if set(words) & set(refused) else None

    return " ".join(arguments.negotiate(options, complaint, in_use, notes or Notes()))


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
        ("llama.cpp", [], {"load_mode": "mlock"}, "--load-mode mlock"),
        ("llama.cpp", ["--load-mode"], {"load_mode": "mlock"}, "--no-mmap --mlock"),
        ("ik_llama.cpp", [], {"load_mode": "mmap+mlock"}, "--mlock"),
    ],
)
def test_a_setting_takes_the_spelling_that_the_binary_accepts(engine, refused, settings, expected):
    assert negotiated(engine, refused, **settings) == f"--threads 6 --jinja {expected}"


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
