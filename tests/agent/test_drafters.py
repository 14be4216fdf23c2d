"""Drafting heads: choosing one from a repository, telling its kind, and what a search is offered."""

import shutil
from dataclasses import replace

import pytest

from llamawright.agent.engines import arguments, conflicts, engine_named, flags
from llamawright.agent.errors import BadInput
from llamawright.agent.generations import garbage, overlay
from llamawright.agent.generations.candidate import Wanted, from_host_file
from llamawright.agent.hardware.resources import Memory
from llamawright.agent.measure.profiles import profile
from llamawright.agent.models import heads
from llamawright.agent.models import hub as hub_api
from llamawright.agent.models.reference import parse_hub
from llamawright.agent.models.store import ensure_model
from llamawright.agent.spec import EngineSpec, ModelSource, ServerSpec
from llamawright.agent.store.layout import Layout
from llamawright.agent.store.records import Journal, Tuning, applied
from llamawright.agent.store.state import Server, load_state
from llamawright.agent.system.download import Remote
from llamawright.agent.tuning import drafters
from llamawright.agent.tuning.setups import Setups
from llamawright.agent.tuning.situation import Situation
from tests.lab import gguf
from tests.lab.controller import CHECKOUT

SAMPLE = load_state(Layout(CHECKOUT / "tests/fixtures/format-1")).generations["1"]
IK = {"engine.name": "ik_llama.cpp"}
MODEL = "hf:a/b:Q6_K"
UNSLOTH = ["m-Q4_K_M.gguf", "mtp-m.gguf", "MTP/m-Q8_0-MTP.gguf", "MTP/m-BF16-MTP.gguf"]
MIXED = ["m-Q4_K_M.gguf", "dflash-m-Q4_K_M.gguf", "eagle3-m-F16.gguf", "mtp-m-BF16.gguf", "mtp-m-Q8_0.gguf"]


def sources(text):
    return (ModelSource(source=text),)


def listing(names):
    return {name: Remote(name, name, (8 if name == names[0] else 1) << 30) for name in names}


@pytest.mark.parametrize(
    ("names", "quantisation", "speculation", "chosen"),
    [
        (UNSLOTH, "", "mtp", "mtp-m.gguf"),
        (UNSLOTH, ":Q8_0", "mtp", "MTP/m-Q8_0-MTP.gguf"),
        (MIXED, "", "mtp", "mtp-m-Q8_0.gguf"),
        (MIXED, "", None, "mtp-m-Q8_0.gguf"),
        (MIXED, ":F16", "mtp", "mtp-m-BF16.gguf"),
        (MIXED, ":Q8_0", "dflash", "dflash-m-Q4_K_M.gguf"),
        (MIXED, "", "eagle3", "eagle3-m-F16.gguf"),
        (["m-DFlash-Q8_0.gguf"], "", "dflash", "m-DFlash-Q8_0.gguf"),
    ],
)
def test_a_repository_as_draft_gives_the_head_of_that_kind(names, quantisation, speculation, chosen):
    server = ServerSpec(model=(), draft=sources(f"hf:a/b{quantisation}"), speculation=speculation)
    (source,) = server.sources("draft")
    (file,) = hub_api.choose_gguf(listing(names), parse_hub(source.source), False, source.draft, source.head)
    assert file.name == chosen


def test_a_repository_that_lacks_that_kind_says_what_it_has():
    with pytest.raises(hub_api.NotThere, match=r"(?s)no eagle3 head.*mtp-m\.gguf"):
        hub_api.choose_gguf(listing(UNSLOTH), parse_hub("hf:a/b"), draft=True, head="eagle3")


@pytest.mark.parametrize(
    ("engine", "kind", "words"),
    [
        ("llama.cpp", "dflash", "--spec-type draft-dflash --spec-draft-n-max 3"),
        ("llama.cpp", "dspark", "--spec-type draft-dspark --spec-draft-n-max 3"),
        ("llama.cpp", "eagle3", "--spec-type draft-eagle3 --spec-draft-n-max 3"),
        ("ik_llama.cpp", "dflash", "--spec-type dflash:n_max=3"),
        ("ik_llama.cpp", "dspark", "--spec-type dspark:n_max=3"),
    ],
)
def test_each_kind_is_spelt_for_its_engine_and_read_back(engine, kind, words):
    server = ServerSpec(model=(), speculation=kind, draft_length=3)
    assert words in " ".join(arguments.preferred(list(engine_named(engine).server_options(server))))
    assert flags.lifted(ServerSpec(model=(), args=tuple(words.split()))) == server


@pytest.mark.parametrize(
    "settings",
    [
        {"speculation": "eagle3"},
        {"speculation": "dflash", "lookup_first": "ngram-mod"},
        {"speculation": "dspark", "parallel": 2},
    ],
)
def test_what_only_ik_cannot_do_is_refused_there(settings):
    server = ServerSpec(model=(), draft=sources("/h.gguf"), **settings)
    assert list(conflicts.refusals(server, EngineSpec(name="ik_llama.cpp")))
    assert not list(conflicts.refusals(server, EngineSpec()))


def with_mtp_inside():
    (metadata, head), (_, model) = gguf.head("mtp"), gguf.dense()
    return metadata, model | head


@pytest.mark.parametrize("kind", ["mtp", "dflash", "dspark", "eagle3", None])
def test_the_header_and_not_the_name_tells_the_kind(make_host, tmp_path, kind):
    model = gguf.write(tmp_path / "m.gguf", *gguf.dense())
    draft = gguf.write(tmp_path / "mtp-eagle3.gguf", *(gguf.head(kind) if kind else with_mtp_inside()))
    server = ServerSpec(model=sources(str(model)), draft=sources(str(draft)))
    (wanted,) = from_host_file(make_host(servers={"chat": server}))
    models = wanted.models(None)
    assert wanted.in_effect(models).speculating == (kind or "draft")
    if kind and kind != "eagle3":
        with pytest.raises(BadInput, match=f"is a head for {kind}"):
            heads.require_a_match(replace(server, speculation="eagle3"), models)


class Repository:
    """A host that serves a model from the local Hub, as a search sees it."""

    def __init__(self, make_host, hub, folder):
        self._make_host, self.hub, self._folder = make_host, hub, folder
        self.add("m-Q6_K.gguf", gguf.dense())

    def add(self, name, contents, token=None):
        self.hub.add("a/b", {name: gguf.write(self._folder / "file", *contents, bits=2)}, token)

    def serve(self, values=None, **settings):
        """Make those values the incumbent's, and begin a search."""
        own = ServerSpec(**{"model": sources(MODEL), "context": 2048} | settings)
        host = self.host = self._make_host(
            servers={"chat": own}, hf_endpoint=self.hub.url, engine=EngineSpec(name="auto")
        )
        tuned, engine = overlay.laid_over(values or {}, own, host.spec.engine)
        models = Wanted(host, "chat", tuned, engine).models(None)
        tuning = Tuning(values, overlay.facts_of(host, tuned, engine), "chat", 0) if values else None
        host.state.generations["1"] = replace(
            SAMPLE, **{"draft": None} | models, settings=tuned, engine=engine, tuning=tuning
        )
        host.state.servers["chat"] = Server(current="1", search=Journal("unfinished"))
        host.save()
        self.resume()

    def resume(self):
        base = Wanted.tuned(self.host, "chat", self.host.spec.servers["chat"], None)
        self.setups = Setups(base, profile("chat"), self.host.state.servers["chat"].search)

    def offers(self, values=None, lever=drafters.changes):
        setups, values = self.setups, values or {}
        parts = (setups.settings(values), setups.wanted(values).engine, self.host.facts, setups.shape)
        return lever(Situation(*parts, drafters=setups.drafters.available))

    def after_editing(self, engine="auto", **settings):
        own = replace(self.host.spec.servers["chat"], **settings)
        return from_host_file(self._make_host(servers={"chat": own}, engine=EngineSpec(name=engine)))[0]

    def files(self):
        return {path.name for path in self.host.layout.models.glob("*/*")}


@pytest.fixture
def repository(make_host, hub, tmp_path):
    repository = Repository(make_host, hub, tmp_path)
    repository.add("mtp-m-Q8_0.gguf", gguf.head("mtp"))
    repository.add("eagle3-m-Q8_0.gguf", gguf.head("eagle3"))
    return repository


def kinds(changes):
    return [change["speculation"] for change in changes]


def test_only_heads_that_suit_the_model_and_an_engine_are_offered(repository):
    repository.add("dflash-wider-Q6_K.gguf", gguf.head("dflash", width=512))
    repository.add("dflash-m-F16.gguf", gguf.head("dflash"))
    repository.add("draft-m-Q8_0.gguf", gguf.dense())
    repository.hub.add("a/b", {"dspark-m.gguf": b"no model at all"})
    repository.serve()
    assert [change["draft"] for change in repository.offers()] == [
        f"hf:a/b/{name}.gguf" for name in ("mtp-m-Q8_0", "dflash-m-F16", "eagle3-m-Q8_0")
    ]
    assert repository.files() == {"m-Q6_K.gguf"}
    assert kinds(repository.offers(IK)) == ["mtp"] and not repository.offers(IK | {"parallel": 2})
    assert not repository.offers(lever=drafters.on_the_other_engine)

    suffix = IK | {"speculation": "suffix", "draft_length": 7, "ngram_lookup": 2}
    behind, alone = (applied(suffix, change) for change in repository.offers(suffix))
    assert (behind["lookup_first"], behind["lookup_length"], behind["speculation"]) == ("suffix", 7, "mtp")
    assert "ngram_lookup" not in alone and not repository.offers(alone)
    moves = repository.offers(suffix, drafters.on_the_other_engine)
    assert kinds(moves) == ["dflash", "eagle3"] and not any("lookup_first" in move for move in moves)
    assert {move["engine.name"] for move in moves} == {"llama.cpp"}


def test_heads_inside_the_model_and_the_owners_choices_come_first(repository):
    repository.add("m-Q5_K.gguf", with_mtp_inside())
    repository.serve(model=sources("hf:a/b:Q5_K"))
    assert kinds(repository.offers()) == ["eagle3"]
    for choice in ({"draft": sources("hf:a/b")}, {"speculation": "none"}):
        repository.serve(**choice)
        repository.hub.requests.clear()
        assert repository.offers() == [] == repository.hub.requests


def test_a_head_needs_room_on_the_disk_and_in_memory_before_it_is_fetched(repository, monkeypatch):
    repository.serve()
    room = drafters.ROOM_FOR_A_REBUILD + repository.setups.drafters.available()[0].shape.size
    usage = shutil.disk_usage("/")._replace(free=room)
    monkeypatch.setattr(drafters.shutil, "disk_usage", lambda folder: usage)
    repository.resume()
    (change,) = repository.offers()
    assert "would crowd the disk" in repository.host.reporter.notes[-1]
    assert not repository.setups.is_too_large(change)
    just_enough = repository.host.facts.memory.total - repository.setups._ram_left_by({})
    repository.host.facts = replace(repository.host.facts, memory=Memory(just_enough, just_enough))
    assert repository.setups.is_too_large(change) and repository.files() == {"m-Q6_K.gguf"}


@pytest.mark.parametrize("is_gated", [True, False])
def test_a_hub_that_refuses_costs_only_this_lever(repository, is_gated):
    repository.serve()
    if is_gated:
        repository.add("mtp-m-Q8_0.gguf", gguf.head("mtp"), token="secret")
    else:
        repository.hub.__exit__()
    assert repository.offers() == [] and "no drafter" in repository.host.reporter.notes[-1]
    assert (repository.setups.drafters.passing_fault is None) == is_gated


def test_a_loser_stays_only_until_the_search_ends_and_a_winner_outlasts_gc(repository):
    repository.serve()
    winner, _ = repository.offers()
    repository.serve(winner)
    for drafter in repository.setups.drafters.available():
        ensure_model(repository.host, [drafter.source], converter=None)
    garbage.collect(repository.host, thorough=False)
    repository.hub.requests.clear()
    repository.resume()
    assert kinds(repository.offers()) == ["mtp", "eagle3"] and repository.hub.requests == []
    repository.host.state.servers["chat"].search.key = ""
    for thorough in (False, True):
        garbage.collect(repository.host, thorough)
        assert repository.files() == {"m-Q6_K.gguf", "mtp-m-Q8_0.gguf"}


def test_a_winner_lapses_only_when_it_can_no_longer_serve(repository):
    repository.add("m-Q8_0.gguf", gguf.dense())
    repository.serve()
    winner = repository.offers()[1]
    repository.serve(winner)
    ensure_model(repository.host, sources("hf:a/b:Q8_0"), converter=None)
    copied = {"draft": sources(winner["draft"]), "speculation": "eagle3"}
    for harmless in ({}, {"temperature": 0.2}, {"context": 4096}, {"speculation": "eagle3"}, copied):
        settings = repository.after_editing(**harmless).settings
        assert (settings.draft, settings.speculation) == tuple(copied.values())
    for harmful in (
        {"model": sources("hf:a/b:Q8_0")},
        {"model": sources("hf:not/fetched")},
        {"context": 1 << 30},
        {"speculation": "mtp"},
        {"speculation": "none"},
        {"engine": "ik_llama.cpp"},
    ):
        wanted = repository.after_editing(**harmful)
        assert wanted.tuning.values == {} and not wanted.settings.draft, harmful
