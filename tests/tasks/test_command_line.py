import shlex
import subprocess

import pytest
from invoke.program import Program

from llamawright.tasks import ns
from llamawright.tasks.program import EXAMPLES
from tests.lab.controller import CHECKOUT
from tests.lab.ports import free_port


def test_init_writes_a_file_that_check_accepts_and_never_overwrites(controller):
    controller.run("init", "--dry")
    assert not controller.file.exists()
    controller.run("init", "--ssh", "me@box.lan", "--model", "/my models/a: b.gguf")
    assert controller.run("check", "--json").json == {"hosts": {"box": {"valid": True}}}
    assert "already exists" in controller.run("init", expect=2).err


def test_init_for_proxmox_leaves_placeholders_that_check_lists(controller):
    controller.run("init", "--proxmox", "pve.lan")
    assert controller.run("check", expect=2).err.count("is a placeholder") == 5


def test_detect_needs_no_host(controller, tmp_path):
    (tmp_path / "old").write_text("model name : Common KVM processor\nflags : lm sse2 hypervisor\n")
    assert controller.run("detect", "--cpuinfo", "old", "--json", host=False).json["cmake"]["GGML_AVX2"] == "OFF"
    refusal = controller.run("detect", "--cpuinfo", "old", "--engine", "ik_llama.cpp", "--json", host=False, expect=2)
    assert "needs AVX2" in refusal.json["error"] and "CPU type to `host`" in refusal.err


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["destroy"], "Add --host"),
        (["provision", "--host", ""], "Add --host"),
        (["provison", "box"], "Did you mean `provision`?"),
        (["status", "--json", "bx"], "Did you mean `box`?"),
        (["provision", "--host", "bx"], "Did you mean `box`?"),
        (["provision", "--host", "../box"], "cannot be a host's name"),
        (["provision", "--hots", "box"], "--help"),
        (["provision", "--host", "box", "--playbook", "provison"], "Did you mean `provision`?"),
        (["logs", "--host", "box", "--lines", "many"], "whole number"),
    ],
)
def test_a_bad_command_line_exits_2(controller, words, advice):
    controller.write(local=True, servers={"chat": {"model": "/a.gguf"}})
    assert advice in controller.run(*words, host=False, expect=2).err


def test_a_root_with_somebody_elses_files_is_left_alone(controller, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/thesis.txt").touch()
    controller.write(local=True, root=tmp_path, servers={"chat": {"model": "/a.gguf", "port": free_port()}})
    assert "is not ours" in controller.run("provision", expect=2).err
    controller.run("destroy", "--yes")
    assert (tmp_path / "work/thesis.txt").exists()


def test_the_only_host_needs_no_name_until_there_is_another(controller):
    controller.run("init")
    text = controller.file.read_text()
    assert text.count("#") > 5 and (controller.file.parent / text.split("$schema=")[1].split()[0]).is_file()
    assert controller.run("add-model", "--model", "/a.gguf", "--json", host=False).json["host"] == "box"
    controller.run("init", "other", host=False)
    assert "box, other" in controller.run("plan", host=False, expect=2).err


def test_help_is_ours_with_defaults_and_examples(controller):
    overview = subprocess.check_output([CHECKOUT / "inv", "--help"], text=True)
    assert "Core options" not in overview and "./inv provision box" in overview
    task = controller.run("tune", "--help", host=False).out
    assert all(words in task for words in ("--dry", "Default: 15m", "Examples:")) and "core-opts" not in task


def test_every_task_has_examples_that_parse():
    ours = {name for name in ns.task_names if ns[name].body.__module__.startswith("llamawright.")}
    assert set(EXAMPLES) == ours
    for task, examples in EXAMPLES.items():
        for example in examples:
            program = Program(namespace=ns)
            program.create_config()
            program.parse_core(["llamawright", task, *shlex.split(example)])
            program.parse_collection()
            program.parse_tasks()
            assert [each.name for each in program.tasks] == [task]
