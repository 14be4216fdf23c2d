"""The task that a stranger runs first."""

from invoke.context import Context

from llamawright.tasks.frame import command, framed


@command(
    ssh="user@address of a machine that has no host file.",
    local="This machine, which is also the default.",
    node="With --host: look through its Proxmox API at what slows each VM and container.",
    proxmox="Do that with no host file, at this address. The token's secret is read from "
    "$PROXMOX_TOKEN_SECRET.",
    token_id="With --proxmox: the API token, USER@REALM!NAME.",
    fingerprint="With --proxmox: the SHA-256 fingerprint of the API's certificate.",
)
def doctor(
    context: Context,
    host: str | None = None,
    group: str | None = None,
    ssh: str | None = None,
    local: bool = False,
    json: bool = False,
    node: bool = False,
    proxmox: str | None = None,
    token_id: str | None = None,
    fingerprint: str | None = None,
) -> None:
    """List what costs any machine's llama-server speed or safety, with fixes. Changes nothing."""
    from llamawright.commands import doctor, targets

    with framed(context, json) as frame:
        named = targets.Targets(host, group)
        if node or proxmox is not None:
            is_mixed = bool(ssh or local)
            doctor.of_the_node(frame, named, is_mixed, proxmox, token_id, fingerprint)
        else:
            doctor.doctor(frame, named, ssh, local)
