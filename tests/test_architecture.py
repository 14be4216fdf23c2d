"""The shape of the source: who may import whom, and who may do what."""

import ast
import re
import sys
from functools import cache
from graphlib import TopologicalSorter
from importlib.util import resolve_name

import pytest

from tests.lab.controller import CHECKOUT

SOURCE = CHECKOUT / "src"
PACKAGES = [{"tasks"}, {"commands"}, {"display"}, {"steps", "bench"}, {"proxmox", "remote"}]
PACKAGES += [{"importer", "door"}, {"config"}, {"agent", "lazy"}]
AGENT_LAYERS = ["entry", "operations", "watch", "doctor", "tuning", "schedule", "generations"]
AGENT_LAYERS += ["notify", "gate", "servers", "sizing"]
# These lie in a package for their subject, and have a place of their own in the order.
APART = ("gate.checks", "spec.answers", "store.codec")
TRANSITIONS = ("start", "stop", "restart", "hold", "forget", "uninstall")
NOT_IN_PYTHON_3_10 = {"tomllib"}


def name_of(path):
    return ".".join(path.relative_to(SOURCE).with_suffix("").parts)


TREES = {name_of(path): ast.parse(path.read_text()) for path in SOURCE.rglob("*.py")}


def imports_of(module):
    """(the full name, whether it was relative) for each name that it imports, even inside a function."""
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from ((alias.name, False) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            yield from ((f"{origin}.{alias.name}", node.level > 0) for alias in node.names)


def module_of(name):
    parent = name.rpartition(".")[0]
    return next(each for each in (name, f"{name}.__init__", parent, f"{parent}.__init__") if each in TREES)


EDGES = {
    (module, module_of(name)) for module in TREES for name, _ in imports_of(module) if name.startswith("llamawright.")
}


def first_part(name):
    return next((part for part in APART if f"{name}.".startswith(f"{part}.")), name.partition(".")[0])


def edges_under(package):
    """The imports among the package's own modules and subpackages, by their short names."""
    prefix = f"{package}."
    inside = [edge for edge in EDGES if all(end.startswith(prefix) for end in edge)]
    short = {tuple(first_part(end.removeprefix(prefix)) for end in edge) for edge in inside}
    return {(user, used) for user, used in short if user != used}


def calls():
    """(the module, what is called as it is written, the call) for each call in the source."""
    for module, tree in TREES.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.Call):
                yield module.removeprefix("llamawright."), ast.unparse(node.func), node


def test_imports_point_one_way():
    depth = {name: number for number, names in enumerate(PACKAGES) for name in names}
    edges = edges_under("llamawright")
    assert len(edges) > 15 and [(user, used) for user, used in edges if depth[used] <= depth[user]] == []


def test_imports_point_one_way_inside_the_agent():
    def depth(name):
        return AGENT_LAYERS.index(name) if name in AGENT_LAYERS else len(AGENT_LAYERS)

    edges = edges_under("llamawright.agent")
    assert set(AGENT_LAYERS) <= {user for user, _ in edges}
    assert [(user, used) for user, used in edges if depth(used) < depth(user)] == []


@pytest.mark.parametrize("among", ["modules", "the agent's packages"])
def test_there_is_no_import_cycle(among):
    edges = EDGES if among == "modules" else edges_under("llamawright.agent")
    graph = TopologicalSorter()
    for user, used in edges:
        graph.add(user, used)
    assert len(list(graph.static_order())) > 20  # a cycle raises, and is named


def test_the_agent_needs_only_the_standard_library():
    agent = [module for module in TREES if module.startswith("llamawright.agent.")]
    absolute = {name.partition(".")[0] for module in agent for name, relative in imports_of(module) if not relative}
    assert "json" in absolute and absolute <= sys.stdlib_module_names - NOT_IN_PYTHON_3_10


def test_one_module_stops_and_starts_servers():
    def is_a_transition(called, call):
        owner, _, method = called.rpartition(".")
        if method == "systemctl":
            return ast.unparse(call.args[0]).strip("'") in ("start", "stop", "restart", "kill", "enable")
        of_a_supervisor = owner.lower().endswith(("supervisor", "systemd"))
        return called == "os.kill" or (of_a_supervisor and method in TRANSITIONS)

    modules = {module for module, called, call in calls() if is_a_transition(called, call)}
    supervisors = {module for module in modules if module.startswith("agent.services.")}  # which only know how
    not_our_servers = {"agent.servers.handover", "agent.door.process"}  # the user's own, and the door with its loader
    assert modules - supervisors == {"agent.servers.transitions", *not_our_servers}


def test_one_module_keeps_the_debt_of_a_start():
    setters = {
        module
        for module, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and node.attr in ("paused", "stopped")
    }
    assert setters == {"llamawright.agent.servers.transitions"}


def test_only_three_modules_lie_loose_in_the_agent():
    assert {path.stem for path in SOURCE.glob("llamawright/agent/*.py")} == {"__init__", "errors", "host", "progress"}


# Each question: what the code must mention to answer it, and the modules that may. The first is its owner.
OWNERS = {
    "why is this candidate tried": (r"\b_choices_of$|\bis (not )?Purpose\.\w+$|== Purpose\.\w+$", ["gate.policy"]),
    "what state is a server in": (
        r"(server|\])\.(paused|stopped|switch)$|layout\.unloaded$|\bhas_a_fault$|\.loading_lock$",
        # The next four change that state or pass it to systemd. The launcher's start-up is downtime.
        [
            "servers.state",
            "servers.transitions",
            "servers.switch",
            "servers.recovery",
            "services.systemd",
            "entry.launcher",
        ],
    ),
    "is it in use": (r"\.activity$|\btraffic\.\w+$|\bconnections_to$|\.busy_percent$", ["servers.activity"]),
    "may it be stopped now": (r"consent\.cut_requests$|^require_a_way_back$", ["servers.transitions"]),
    "which key, address and name apply": (r"layout\.keys$|\b_with_access_of$", ["servers.access"]),
    "which settings are in force": (
        r"stored\.(save|load)\(.*layout\.setup\b.*\)$",
        ["store.applied"],
    ),
    "does it fit": (r"\.max_loaded$|\bfit_together$|\.side_by_side$", ["sizing.loading", "sizing.copies"]),
}


@cache
def expressions_of(module):
    kinds = (ast.Attribute, ast.Name, ast.Compare, ast.Call)
    return {ast.unparse(node) for node in ast.walk(TREES[f"llamawright.agent.{module}"]) if isinstance(node, kinds)}


def modules_that_mention(pattern):
    """What writes the door's table, and reads its marks, is left out."""
    agent = [name.removeprefix("llamawright.agent.") for name in TREES if name.startswith("llamawright.agent.")]
    modules = [name for name in agent if not name.startswith(("door.", "entry.loader"))]
    return {module for module in modules if any(map(re.compile(pattern).search, expressions_of(module)))}


@pytest.mark.parametrize("question", OWNERS)
def test_each_question_has_one_owner(question):
    pattern, allowed = OWNERS[question]
    assert modules_that_mention(pattern) == set(allowed)


def test_only_transitions_empties_a_server_to_stop_it():
    assert modules_that_mention(r"\bemptied$") == {"servers.transitions", "gate.race"}  # that, to time a sample


def test_everything_but_destroy_takes_the_lock_through_one_function():
    takers = {module for module, called, _ in calls() if called.rpartition(".")[2] == "locked"}
    assert takers == {"agent.entry.locking", "agent.operations.storage"}


def test_nothing_decides_by_reading_our_own_messages():
    """It looks for the ways in which that is usually written, on the fields that hold such words."""

    def is_a_message(node):
        return isinstance(node, ast.Attribute) and node.attr in ("cause", "fix", "conclusion", "note")

    def is_words(node):
        return isinstance(node, ast.Constant) and isinstance(node.value, str)

    found = []
    for module, tree in TREES.items():
        for node in ast.walk(tree):
            sides = [node.left, *node.comparators] if isinstance(node, ast.Compare) else []
            if any(map(is_a_message, sides)) and any(map(is_words, sides)):
                found.append((module, ast.unparse(node)))
    for module, called, call in calls():
        owner, _, method = called.rpartition(".")
        if method in ("startswith", "endswith") and (is_a_message(call.func.value) or owner in ("change", "action")):
            found.append((module, ast.unparse(call)))
    assert found == []
