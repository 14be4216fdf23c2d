"""The tasks that write and check host files."""

from invoke.context import Context

from llamawright.tasks.frame import Unchosen, chosen, command, framed

SHA256 = "The checksum that the model must have, or one for each of its parts, with commas between."


@command(
    ssh="user@address of an existing machine.",
    proxmox="The address of a Proxmox VE node. In a terminal, or with --token-id, the cluster is "
    "looked at.",
    engine="llama.cpp or ik_llama.cpp. Without it, llama.cpp serves until the other is faster.",
    workload="What the host tunes itself for: parsing, chat, long-context, a JSON Lines file, "
    "door or none.",
    model="A path on the host, upload:PATH, a URL, or hf:OWNER/REPO:QUANT. A small one, by "
    "default.",
    sha256=SHA256,
    port="The server's own port. Beside a door it stays on loopback, unless given with --adopt.",
    door="The port of the door, the one address for all models: 8000, by default, or none.",
    listen="The door's address, or with no door the server's: 0.0.0.0 serves the LAN, with a "
    "generated key. Loopback on this machine, by default, and the LAN on another.",
    token_id="The Proxmox API token: USER@REALM!NAME.",
    token_secret="Where its secret is: env:NAME, file:PATH or command:LINE.",
    fingerprint="The SHA-256 fingerprint of the API's certificate. --yes trusts the one that it "
    "shows.",
    kind="vm or container.",
    adopt="The id of a VM or container of yours, in place of a new one.",
    user="Your login on that VM.",
    hostname="Where the VM answers, if it has no static address.",
    address="The new VM's address with its prefix length, or dhcp.",
    template="The id of a template to clone.",
    gateway="The new guest's router, such as 192.168.1.1.",
    node="The Proxmox node to make the guest on, such as pve.",
    storage="The storage for its disk, such as local-lvm.",
    bridge="The bridge for its network card, such as vmbr0.",
    cores="Its number of CPU cores, such as 8.",
    memory="Its memory, with a unit, such as 32G.",
    disk="The size of its disk, with a unit, such as 128G.",
)
def init(
    context: Context,
    host: str | None = None,
    ssh: str | None = None,
    proxmox: str | None = None,
    engine: str = Unchosen("llama.cpp"),
    model: str | None = None,
    port: str = Unchosen("8080"),
    json: bool = False,
    token_id: str | None = None,
    token_secret: str | None = None,
    fingerprint: str | None = None,
    adopt: str | None = None,
    user: str | None = None,
    hostname: str | None = None,
    address: str | None = None,
    gateway: str | None = None,
    template: str | None = None,
    node: str | None = None,
    storage: str | None = None,
    bridge: str | None = None,
    cores: str | None = None,
    memory: str | None = None,
    disk: str | None = None,
    yes: bool = False,
    workload: str = "chat",
    door: str = "",
    kind: str | None = None,
    listen: str | None = None,
    sha256: str | None = None,
) -> None:
    """Write a new host file: for this machine, unless --ssh or --proxmox is given."""
    # First, while the flags are the only locals. Two of them are named unlike their settings.
    answers = dict(locals(), api=proxmox, vmid=adopt, port=chosen(port))
    from llamawright.commands import files

    with framed(context, json) as frame:
        engine = chosen(engine) or "auto"
        files.init(frame, host, ssh, engine, model, port, answers, yes, workload, door)


@command(
    running="Read the llama-servers that are running, however they were started.",
    file="Read a script, a unit, a Quadlet, an environment, compose or llama-swap file, presets, "
    "a Modelfile, or a line of ps or of a log; - for standard input.",
    ollama="Read every model of the machine's Ollama, and where it listens.",
    host="The name of the host file to write. Without it, the file is printed.",
    ssh="user@address of the machine.",
    local="The machine is this one, which is also the default.",
    engine="llama.cpp or ik_llama.cpp, if the command's flags do not tell.",
)
def import_command(
    context: Context,
    file: str | None = None,
    host: str | None = None,
    ssh: str | None = None,
    engine: str | None = None,
    json: bool = False,
    running: bool = False,
    local: bool = False,
    ollama: bool = False,
) -> None:
    """Turn a llama-server or an Ollama of yours into a host file. Nothing that is read is run."""
    from llamawright.commands import importing

    with framed(context, json) as frame:
        importing.import_command(frame, file, running, host, ssh, local, engine, ollama)


@command(
    model="A path on the host, upload:PATH, a URL, hf:OWNER/REPO:QUANT, or the name of a model "
    "in the host's Ollama.",
    server="The name that clients will ask for; chat, embed, rerank or the model's, by default.",
    kind="chat, embedding or reranking; told from the model's header or name, by default.",
    sha256=SHA256,
    port="The server's own port; the next free one, by default.",
    context="Tokens of context; 8192 for chat, by default.",
)
def add_model(
    invoke: Context,
    host: str | None = None,
    model: str | None = None,
    server: str | None = None,
    kind: str | None = None,
    port: str | None = None,
    context: str | None = None,
    json: bool = False,
    sha256: str | None = None,
) -> None:
    """Add a server for a model to a host file, keeping its comments."""
    from llamawright.commands import adding

    with framed(invoke, json) as frame:
        adding.add_model(frame, host, model, server, kind, port, context, sha256)


@command(server="The server to remove. It may have left the host file already.")
def remove_model(
    context: Context,
    host: str | None = None,
    server: str | None = None,
    yes: bool = False,
    json: bool = False,
) -> None:
    """Remove a server from its host and host file. It lists what it would delete, and asks."""
    from llamawright.commands import removing

    with framed(context, json) as frame:
        removing.remove_model(frame, host, server, yes)


@command()
def check(
    context: Context, host: str | None = None, json: bool = False, group: str | None = None
) -> None:
    """Check a host file and its playbook, or all of them, without connecting."""
    from llamawright.commands import files, targets

    with framed(context, json) as frame:
        files.check(frame, targets.Targets(host, group))
