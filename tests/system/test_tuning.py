"""Tuning in the sandbox, over real SSH."""

import json

import pytest

from tests.lab.controller import eventually, is_healthy
from tests.speed.conftest import all_but

pytestmark = pytest.mark.system


@pytest.mark.extended  # a second search in a guest
def test_a_tuned_server_comes_back_from_a_reboot_as_it_was_tuned(box, tmp_path):
    box.run("provision")
    (box.guest.root / "srv/model.gguf.levers").write_text(json.dumps({"llama.cpp": 10, "--flash-attn off": 0.1}))
    (box.guest.root / "srv/model.gguf.levers").chmod(0o644)
    (tmp_path / "mine.jsonl").write_text("".join(f'"Request {number}"\n' for number in range(8)))
    others = ",".join(all_but("flash-attention"))
    assert box.run("tune", "--workload", tmp_path / "mine.jsonl", "--skip", others, "--json").json["adopted"]
    box.guest.reboot()
    eventually(lambda: is_healthy(box.url))
    process = f"/proc/{box.server()['pid']}"
    assert "--flash-attn\0off" in box.guest.run(f"cat {process}/cmdline").stdout
    assert "hugetlb=1" in box.guest.run(f"cat {process}/environ").stdout
    assert box.run("bench", "--depth", 128, "--rounds", 1, "--json").json["diagnoses"]["box"]["bandwidth"] > 0


def test_the_host_tunes_itself_under_systemd_and_its_compile_has_the_least_weight(box, tmp_path):
    (tmp_path / "mine.jsonl").write_text("".join(f'"Request {number}"\n' for number in range(16)))
    box.guest.run("""echo '{"llama.cpp": 10, "--flash-attn off": 0.3}' > /srv/model.gguf.levers""")
    workload = {"requests": tmp_path / "mine.jsonl", "skip": all_but("flash-attention"), "idle_for": 0}
    box.write(servers={"chat": {"workload": workload, "context": 2048}}, watch={"interval": 1})
    box.run("provision")
    eventually(lambda: box.state()["servers"]["chat"]["searched"])
    assert box.server()["tuning"]["values"] == {"flash_attention": False}

    box.upstream.commit(compile_seconds=600)
    rebuild = box.start("rebuild")
    weights = "systemctl show --value --property CPUWeight 'llamawright-box-job-*'"
    eventually(lambda: box.guest.run("pgrep -fx 'sleep 600'", check=False).stdout)
    assert "1" in box.guest.run(weights).stdout.split()
    box.run("cancel")
    box.finish(rebuild, expect=1)
    box.run("destroy", "--yes")
    box.guest.run("test ! -e /var/cache/llamawright")
