"""`init` for Proxmox: a look at the cluster, and a few questions that flags can answer."""

import ipaddress
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from llamawright.agent.errors import BadInput, Failure
from llamawright.agent.store.layout import user_data_folder
from llamawright.config.proxmox import PROPOSED_IMAGE, USUAL_TOKEN, ProxmoxSpec
from llamawright.config.reader import value_of
from llamawright.config.secret import Secret
from llamawright.proxmox import client, inventory, node, options, privileges, processors, proposal
from llamawright.proxmox.client import Client, host_and_port, root_cause
from llamawright.proxmox.creation import needs_of_a_clone
from llamawright.proxmox.kinds import CONTAINER, kind_of
from llamawright.steps.session import Watcher

USUAL_POOL = "llamawright"
USUAL_SECRET = "env:PROXMOX_TOKEN_SECRET"


@dataclass
class Interview:
    """Works out a host's `proxmox:` block, and the commands that prepare the cluster for it."""

    name: str
    given: Mapping[str, str | None]  # the flags' answers, by setting
    watcher: Watcher
    yes: bool
    block: dict[str, Any] = field(default_factory=dict)  # so far, and as it will be written
    commands: list[str] = field(default_factory=list)  # for root on a node
    # A secret that was typed in, after the file that is to hold it.
    typed_secret: tuple[Path, str] | None = field(default=None, repr=False)

    def run(self) -> None:
        client = self._connect()
        release = node.release(client)
        self.watcher.note(node.release_text(release))
        if self.block.get("adopt"):
            self._ask_about_adopted_vm(client)
        else:
            self._ask_about_new_vm(client, release)
        spec = self._spec
        needs = privileges.for_everything(spec, release)
        if spec.template and (template := inventory.by_id(client, spec.template)):
            needs += needs_of_a_clone(spec, template)
        self.commands += privileges.commands_to_grant(spec.token_id, needs)

    @property
    def _spec(self) -> ProxmoxSpec:
        """The block so far, parsed. The secret is left out, as it may not be stored yet."""
        values = {}
        for key, text in self.block.items():
            if key != "token_secret":
                values[key] = value_of(ProxmoxSpec, key, text)
        return ProxmoxSpec(**values)

    def _settle(
        self, key: str, question: str, default: str = "", choices: Sequence[str] = ()
    ) -> str:
        """Settle a setting by its flag, the user's answer or the default, and return it.

        With one choice there is nothing to ask. After a mistyped answer we ask again.
        """
        if choices:
            default = default or choices[0]
            question += f" ({', '.join(choices)})"
        given = self.given.get(key)
        if given or self.yes or len(choices) == 1:
            return self._accept(key, given or default, choices)
        while True:
            typed = self.watcher.ask(question, default)
            try:
                return self._accept(key, typed or default, choices)
            except BadInput as mistake:
                if typed is None:  # nobody is there to ask again
                    raise
                self.watcher.warn(f"{mistake.cause} {mistake.fix}")

    def _accept(self, key: str, answer: str, choices: Sequence[str]) -> str:
        """Check an answer, put it in the block and return it. An empty one is left out."""
        if choices and answer not in choices:
            raise BadInput(f"{key}: there is no `{answer}`.", f"Choose from: {', '.join(choices)}.")
        if answer:
            value_of(ProxmoxSpec, key, answer)  # refuses what the setting cannot take
            self.block[key] = answer
        return answer

    def _require(self, key: str, question: str) -> str:
        """Settle a setting that may not be left out."""
        answer = self._settle(key, question)
        if not answer:
            subject = question[0].lower() + question[1:]
            raise BadInput(f"This is needed: {subject}.", f"Add --{key}.")
        return answer

    def _connect(self) -> Client:
        """Settle how to reach the API, and check that the token may look around."""
        self._settle("api", "The API's address")
        self._pin_certificate()
        self._settle("token_id", "The API token", USUAL_TOKEN)
        vmid = self._settle("vmid", "The id of a guest of yours to adopt, or nothing for a new one")
        if vmid:
            self.block["adopt"] = "true"
        spec = self._spec
        template = self.given.get("template")
        to_read = value_of(ProxmoxSpec, "template", template) if template else spec.vmid
        needs = privileges.to_look_around(to_read)
        how_to_get_a_token = [
            "To make a token that can only look, run these as root on a node:",
            *privileges.commands_to_make_token(spec.token_id),
            *privileges.commands_to_grant(spec.token_id, needs),
        ]
        secret = self._settle_secret("\n  ".join(how_to_get_a_token))
        client = Client(spec, secret)
        privileges.require(client, spec.token_id, needs)
        return client

    def _pin_certificate(self) -> None:
        if self.given.get("fingerprint"):
            self._settle("fingerprint", "")
            return
        api = self.block["api"]
        host, port = host_and_port(api)
        try:
            fingerprint = client.fingerprint_at(host, port)
        except OSError as error:
            raise Failure(
                f"No answer from {api}: {root_cause(error)}", "Check --proxmox."
            ) from None
        self.watcher.note(f"The node's certificate has the SHA-256 fingerprint {fingerprint}")
        question = f"Is {client.WHERE_TO_COMPARE} the same?"
        if not (self.yes or self.watcher.confirm(question)):
            raise BadInput(
                "The certificate is not trusted yet.",
                f"If it is the node's, add --fingerprint {fingerprint}",
            )
        self.block["fingerprint"] = fingerprint

    def _settle_secret(self, how_to_get_a_token: str) -> str:
        """Settle where the token's secret is kept, and return the secret.

        If no flag names a place and the usual one is empty, ask for the secret itself.
        """
        given = self.given.get("token_secret")
        kind, _, place = (given or USUAL_SECRET).partition(":")
        if kind not in ("env", "file", "command") or not place:
            raise BadInput(
                "--token-secret names a place, never the secret.",
                "Give env:NAME, file:PATH or command:LINE.",
            )
        secret = Secret(**{kind: value_of(Secret, kind, place)})
        self.block["token_secret"] = {kind: str(secret.file or place)}
        try:
            return secret.reveal("Proxmox token secret")
        except BadInput as missing:
            self.watcher.note(how_to_get_a_token)
            typed = None if given else self.watcher.secret("The token's secret: ")
            if not typed:
                fix = "Put the secret that pveum prints there, and run this again."
                raise BadInput(missing.cause, fix) from None
        typed = typed.strip()
        file = user_data_folder() / "tokens" / self.name
        self.typed_secret = (file, typed)
        self.block["token_secret"] = {"file": str(file)}
        return typed

    def _ask_about_adopted_vm(self, client: Client) -> None:
        vmid = self.block["vmid"]
        vm = inventory.by_id(client, int(vmid))
        if vm is None:
            fix = "`qm list` and `pct list` on its node show the ids."
            raise BadInput(f"There is no VM {vmid}, nor such a container.", fix)
        if vm.kind is CONTAINER:
            self.block["kind"] = vm.kind.setting
        cost = processors.cost_of(vm.cpu_type, node.hardware(client, vm.node).cpu)
        self.watcher.note(f"{vm.title} on {vm.node} has the CPU type {vm.cpu_type}, which {cost}")
        self._settle("user", "Your login on it", "root" if vm.kind is CONTAINER else vm.login)
        if self.given.get("hostname") or not vm.tells_its_address:
            self._require("hostname", "Its name or address")

    def _ask_about_new_vm(self, client: Client, release: tuple[int, ...]) -> None:
        if not self.given.get("template"):
            question = "A VM, or a container, which sets no memory aside and can share a GPU"
            self._settle("kind", question, choices=["vm", "container"])
        here = self._settle_node(client)
        offer = proposal.offer(client, here, kind_of(self._spec))
        storage = self._settle("storage", "Storage for its disk", choices=offer.for_disks)
        self._settle_image_or_template(offer, release)
        self._settle("bridge", "Bridge", choices=offer.bridges)
        if self._spec.is_container:  # a number would be that many threads, picked at random
            self._settle("cores", "Cores, or nothing for all")
        else:
            self._settle("cores", "Cores", str(here.cores))
        self._settle("memory", "Memory", options.size_text(offer.memory))
        disk = proposal.disk_size(offer.storages[storage], self._spec.memory or 0)
        self._settle("disk", "Disk", options.size_text(disk))
        self._settle_address()
        if warning := node.resolver_warning(client, here.name):
            self.watcher.warn(warning)
        self.block["pool"] = USUAL_POOL  # which keeps the token away from every other VM
        self.commands.append(f"pveum pool add {USUAL_POOL}")

    def _settle_node(self, client: Client) -> node.Hardware:
        """Describe the nodes, settle on one, and say what it would cost to migrate among them."""
        nodes = {hardware.name: hardware for hardware in proposal.nodes(client)}
        for hardware in nodes.values():
            self.watcher.note(_description_of(hardware))
        chosen = self._settle("node", "Node", choices=list(nodes))
        here = nodes[chosen]
        shared = processors.shared_type([hardware.cpu for hardware in nodes.values()])
        if shared != "host" and not self._spec.is_container:
            cost = processors.cost_of(shared, here.cpu)
            self.watcher.note(
                f"to migrate while it runs, the VM needs `cpu: cluster`: {shared}, which {cost}"
            )
        return here

    def _settle_image_or_template(self, offer: proposal.Offer, release: tuple[int, ...]) -> None:
        spec = self._spec
        content = kind_of(spec).image_content
        if spec.is_container and not offer.for_images:
            fix = f"Let a file storage take `{content}` content."
            raise BadInput("No storage can hold a container's template.", fix)
        can_import = release >= node.FIRST_RELEASE_TO_IMPORT and bool(offer.for_images)
        if self.given.get("template") or not (can_import or spec.is_container):
            self._require("template", "The id of a cloud-init template to clone")
            return
        name = offer.for_images[0]
        self.block["image"] = PROPOSED_IMAGE
        self.block["image_storage"] = name
        storage = offer.storages[name]
        if content not in storage.content:
            self.commands.append(node.command_to_add_content(name, storage, content))

    def _settle_address(self) -> None:
        question = "Its address with the prefix length, such as 10.0.0.5/24, or dhcp"
        address = self._require("address", question)
        if address != "dhcp":
            self._settle("gateway", "Gateway", _first_host(address))
        elif self.given.get("hostname") or not self._spec.is_container:  # whose node can tell
            self._settle("hostname", "The name or address at which it will answer")


def _description_of(hardware: node.Hardware) -> str:
    free = options.size_text(options.round_down_to_gib(hardware.free_memory))
    return f"{hardware.name}: {hardware.cpu.model}, {hardware.cores} cores, {free} of memory free"


def _first_host(address: str) -> str:
    """The first address of that network, which is usually its gateway. Empty if it has none."""
    try:
        return str(ipaddress.ip_interface(address).network[1])
    except (ValueError, IndexError):
        return ""
