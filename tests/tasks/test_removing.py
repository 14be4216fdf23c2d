"""remove-model takes away one server, and nothing else."""

import re

import pytest

from llamawright.config.editing import without_server
from tests.lab.door import ask, give_a_door, server_block
from tests.lab.upstream import tiny_gguf

A = "  a: {model: /a.gguf}\n"
B = "  b:  # on trial\n    model: /b.gguf\n    # port: 1\n    args:\n      - --x\n\n    # more\n"
TOP = "# Mine\nlocal: true\nservers:\n"
LATER = "\n# Later\nrebuild: {keep: 2}\n"
EDITS = {
    "last": (TOP + A + B + LATER, TOP + A + LATER),
    "first": (TOP + B + "\n  # About a\n" + A, TOP + "  # About a\n" + A),
    "between gaps": (TOP + A + "\n" + B + "\n  c: {}\n", TOP + A + "\n  c: {}\n"),
    "one commented out above": (TOP + A + "  # old:\n  #   model: x\n" + B, TOP + A + "  # old:\n  #   model: x\n"),
    "no last newline": (TOP + A + "  b:\n    model: /b.gguf", TOP + A),
    "a block of text": (TOP + "  b:\n    alias: |\n      x\n" + A, TOP + A),
    "fenced": (f"```yaml\n{TOP}{A}{B}```\n", f"```yaml\n{TOP}{A}```\n"),
    "braces, last": ("servers: {a: {port: 1}, b: {port: 2}}  # x\n", "servers: {a: {port: 1}}  # x\n"),
    "braces, first": ('servers: {"b": {port: 2}, a: {port: 1}}\n', "servers: {a: {port: 1}}\n"),
    "braces, on lines": ("servers: {\n  b: {},  # b\n  a: {},  # a\n}\n", "servers: {\n  a: {},  # a\n}\n"),
    "the others are inherited": (TOP + B + LATER, "# Mine\nlocal: true\n" + LATER),
}


@pytest.mark.parametrize(("before", "after"), EDITS.values(), ids=EDITS)
@pytest.mark.parametrize(("encoding", "ending"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_the_rest_of_the_file_keeps_every_byte(tmp_path, before, after, encoding, ending):
    before, after = (text.replace("\n", ending).encode(encoding) for text in (before, after))
    assert without_server(tmp_path / "box.yaml", before, "b") == after


def test_what_cannot_be_removed_is_refused_with_the_file_as_it_was(controller, tmp_path):
    (controller.file.parent / "_defaults.yaml").write_text("servers: {both: {model: /s.gguf, port: 9002}}")
    text = f"local: true\nroot: {tmp_path}/root\ndoor: {{keys: {{kid: {{models: [a]}}}}}}\nservers:\n{A}"
    text += "  both: {context: 2k}\n  b: {model: /b.gguf, port: 9001}\n"
    controller.file.write_text(text)
    for server, advice in (("a", "there is no model `a`"), ("both", "shared file"), ("bb", "Did you mean `b`?")):
        assert advice in controller.run("remove-model", "--server", server, "--yes", expect=2).err
    assert "Add --yes" in controller.run("remove-model", "--server", "b", expect=2).err
    assert controller.file.read_text() == text
    controller.run("remove-model", "--server", "b", "--yes")
    assert "b.gguf" not in controller.file.read_text() and not (tmp_path / "root").exists()


def test_it_deletes_what_it_said_and_nothing_that_is_the_owners_or_in_use(local, tmp_path):
    door = give_a_door(local)
    sent = tiny_gguf(tmp_path / "sent.gguf", 8192)
    uploaded = {name: server_block(f"upload:{sent}", kind="embedding") for name in ("trial", "twin")}
    local.write(servers=uploaded | {"mine": server_block(tiny_gguf(tmp_path / "mine.gguf"), kind="embedding")})
    local.run("provision")
    (stored,) = local.root.glob("models/*/sent.gguf")
    pid = local.server()["pid"]

    def remove(name, *words):
        return local.run("remove-model", "--server", name, "--json", *words)

    (tmp_path / "mine.gguf").rename(tmp_path / "away")
    assert "may be the last" in remove("mine", "--dry").err
    (tmp_path / "away").rename(tmp_path / "mine.gguf")
    done = remove("mine", "--yes")
    assert "mine.gguf is a file of yours" in done.err and (tmp_path / "mine.gguf").exists()
    assert len(done.json["changes"]) == len(remove("twin", "--yes").json["changes"]) == 2 and stored.exists()
    assert not local.run("plan", "--json").json["changed"]

    local.file.write_text(local.file.read_text().replace("top_k: 40", "top_k: 7  # not yet"))
    before = local.file.read_text()
    said = remove("trial", "--dry").json["changes"]
    assert re.fullmatch(rf"delete {stored} \(\d+ MiB\)", said[-1]) and local.file.read_text() == before
    assert stored.exists() and remove("trial", "--yes").json["changes"] == said
    assert not stored.parent.exists() and sent.exists() and "# not yet" in local.file.read_text()

    status = local.status()
    assert (status["state"], list(status["door"]["models"]), local.server_pids()) == ("healthy", ["chat"], [pid])
    assert ask(door, "trial").status_code == 404
    assert [each["setting"] for each in local.run("plan", "--json").json["settings"]] == ["servers.chat.top_k"]
    assert '"top_k": 7' not in (local.root / "private/setup.json").read_text()
    assert re.search(r"trial +removed", local.run("history").out)
    assert "only server" in local.run("remove-model", "--server", "chat", "--yes", expect=2).err


def test_a_server_that_has_left_the_file_gives_up_its_files_but_none_that_was_named_by_its_path(local, tmp_path):
    original = local.file.read_text()
    inside = tiny_gguf(local.root / "models/lw-0123456789ab/mine.gguf")  # a folder that looks like one of ours
    sources = {"old": f"upload:{tiny_gguf(tmp_path / 'sent.gguf', 8192)}", "inside": inside}
    local.write(servers={name: server_block(source, kind="embedding") for name, source in sources.items()})
    local.run("provision")
    local.run("remove-model", "--server", "inside", "--yes")
    local.file.write_text(original)
    local.run("provision", "--yes")
    (stored,) = local.root.glob("models/*/sent.gguf")
    assert re.search(r"old +removed", local.run("history").out)

    (change,) = local.run("remove-model", "--server", "old", "--yes", "--json").json["changes"]
    assert change.startswith(f"delete {stored}") and not stored.exists() and inside.exists()
    assert "no server `old`" in local.run("remove-model", "--server", "old", "--yes", expect=2).err
