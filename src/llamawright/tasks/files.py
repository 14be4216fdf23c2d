"""The tasks that write and check host files. Neither connects to anything."""

from invoke.context import Context

from llamawright.agent.errors import BadInput
from llamawright.config.loading import host_files, load_host
from llamawright.config.playbook import load_playbook
from llamawright.config.starter import STARTER_MODEL, starter_file
from llamawright.display import views
from llamawright.steps import STEPS
from llamawright.tasks.frame import command, framed


@command(
    ssh="user@address of an existing machine.",
    proxmox="The address of a Proxmox VE node to make a VM on.",
    engine="llama.cpp or ik_llama.cpp.",
    model="A path on the host, upload:PATH, a URL, or hf:OWNER/REPO:QUANT.",
    port="The server's port.",
)
def init(
    context: Context,
    host: str | None = None,
    ssh: str | None = None,
    proxmox: str | None = None,
    engine: str = "llama.cpp",
    model: str = STARTER_MODEL,
    port: str = "8080",
    json: bool = False,
) -> None:
    """Write a new host file: for this machine, unless --ssh or --proxmox is given."""
    with framed(context, json) as frame:
        if not host:
            raise BadInput("The new host needs a name.", "Add --host NAME.")
        path, text = starter_file(host, ssh, proxmox, engine, model, port)
        frame.document.update(path=str(path), text=text)
        if frame.dry:
            frame.show(views.say, f"# would write {path}\n{text}")
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        first = "replace each CHANGE-ME in it, then " if proxmox else ""
        frame.show(views.say, f"Wrote {path}. Next: {first}provision --host {host}")


@command()
def check(context: Context, host: str | None = None, json: bool = False) -> None:
    """Check a host file and its playbook, or all of them, without connecting."""
    with framed(context, json) as frame:
        hosts = frame.document["hosts"] = {}
        for name in [host] if host is not None else sorted(host_files()):
            hosts[name] = {"valid": False}
            with frame.catching(hosts[name]):
                load_playbook(load_host(name).playbook, STEPS)
                hosts[name]["valid"] = True
                frame.show(views.say, f"{name}: valid")
        if not hosts:
            frame.show(views.say, "There is no host file yet. The init task writes one.")
