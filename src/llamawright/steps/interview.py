"""`init` for Proxmox: a few questions, each of which a flag can answer, and a look at the cluster."""

import ipaddress
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from llamawright.agent.errors import BadInput, Failure
from llamawright.agent.layout import user_data_folder
from llamawright.config.proxmox import ProxmoxSpec
from llamawright.config.reader import value_of
from llamawright.config.secret import Secret
from llamawright.proxmox import inventory, node, options, privileges, processors, proposal, tls
from llamawright.proxmox.client import Client, host_and_port, root_cause
from llamawright.steps.session import Watcher

USUAL_TOKEN, USUAL_POOL = "llamawright@pve!provision", "llamawright"


@dataclass
class Interview:
    name: str
    given: Mapping[str, str | None]  # by setting
    watcher: Watcher
    yes: bool
    block: dict[str, Any] = field(default_factory=dict)  # the `proxmox:` block so far, as it will be written
    commands: list[str] = field(default_factory=list)  # for root on a node
    typed_secret: tuple[Path, str] | None = field(default=None, repr=False)

    def run(self) -> None:
        client = self._connect()
        release = node.release(client)
        self.watcher.note(f"Proxmox VE {'.'.join(map(str, release))}")
        self._adopt(client) if self.block.get("adopt") else self._design(client, release)
        self.commands += privileges.grants(self._spec.token_id, privileges.for_everything(self._spec, release))

    @property
    def _spec(self) -> ProxmoxSpec:
        values = {key: value_of(ProxmoxSpec, key, text) for key, text in self.block.items() if key != "token_secret"}
        return ProxmoxSpec(**values)

    def _settle(self, key: str, question: str, default: str = "", choices: Sequence[str] = ()) -> str:
        """With one choice there is nothing to ask. An empty answer leaves the setting out."""
        default = default or next(iter(choices), "")
        question += f" ({', '.join(choices)})" if choices else ""
        while True:
            asked = not (self.given.get(key) or self.yes or len(choices) == 1)
            typed = self.watcher.ask(question, default) if asked else None
            answer = self.given.get(key) or typed or default
            try:
                if choices and answer not in choices:
                    raise BadInput(f"{key}: there is no `{answer}`.", f"Choose from: {', '.join(choices)}.")
                if answer:
                    value_of(ProxmoxSpec, key, answer)
                    self.block[key] = answer
                return answer
            except BadInput as mistake:
                if typed is None:
                    raise
                self.watcher.warn(f"{mistake.cause} {mistake.fix}")

    def _connect(self) -> Client:
        self._settle("api", "The API's address")
        self._pin()
        self._settle("token_id", "The API token", USUAL_TOKEN)
        if self._settle("vmid", "The id of a VM of yours to adopt, or nothing for a new VM"):
            self.block["adopt"] = "true"
        spec = self._spec
        needs = privileges.to_look_around(spec.vmid)
        lines = "\n  ".join([*privileges.making(spec.token_id), *privileges.grants(spec.token_id, needs)])
        client = Client(
            spec, self._secret(f"To make a token that can only look, run these as root on a node:\n  {lines}")
        )
        privileges.require(client, spec.token_id, needs)
        return client

    def _pin(self) -> None:
        if self.given.get("fingerprint"):
            self._settle("fingerprint", "")
            return
        try:
            fingerprint = tls.fingerprint_at(*host_and_port(self.block["api"]))
        except OSError as error:
            raise Failure(f"No answer from {self.block['api']}: {root_cause(error)}", "Check --proxmox.") from None
        self.watcher.note(f"its certificate's SHA-256 fingerprint is {fingerprint}")
        if not (self.yes or self.watcher.confirm("Does `pvenode cert info` on the node show the same?")):
            raise BadInput(
                "The certificate is not trusted yet.", f"If it is the node's, add --fingerprint {fingerprint}"
            )
        self.block["fingerprint"] = fingerprint

    def _secret(self, how_to_get_one: str) -> str:
        kind, _, place = (self.given.get("token_secret") or "env:PROXMOX_TOKEN_SECRET").partition(":")
        if kind not in ("env", "file", "command") or not place:
            raise BadInput(
                "--token-secret names a place, never the secret.", "Give env:NAME, file:PATH or command:LINE."
            )
        secret = Secret(**{kind: value_of(Secret, kind, place)})
        self.block["token_secret"] = {kind: str(secret.file or place)}
        try:
            return secret.reveal("Proxmox token secret")
        except BadInput as missing:
            self.watcher.note(how_to_get_one)
            if self.given.get("token_secret") or not (typed := self.watcher.secret("The token's secret: ")):
                raise BadInput(missing.cause, "Put the secret that pveum prints there, and run this again.") from None
        self.typed_secret = (user_data_folder() / "tokens" / self.name, typed.strip())
        self.block["token_secret"] = {"file": str(self.typed_secret[0])}
        return typed.strip()

    def _adopt(self, client: Client) -> None:
        vm = inventory.by_id(client, int(self.block["vmid"]))
        if vm is None:
            raise BadInput(f"There is no VM {self.block['vmid']}.", "`qm list` on its node shows the ids.")
        cpu_type = options.cpu(vm.config)["cputype"]
        cost = processors.cost_of(cpu_type, node.hardware(client, vm.node).cpu)
        self.watcher.note(
            f"VM {vm.vmid} ({vm.config.get('name')}) on {vm.node} has the CPU type {cpu_type}, which {cost}"
        )
        self._settle("user", "Your login on it", vm.config.get("ciuser", ""))
        if not (options.static_address(vm.config) or options.has_guest_agent(vm.config)) or self.given.get("hostname"):
            self._require("hostname", "Its name or address")

    def _design(self, client: Client, release: tuple[int, ...]) -> None:
        nodes = {each.name: each for each in proposal.nodes(client)}
        for each in nodes.values():
            free = options.size_text(each.free_memory // 1024 * 1024)
            self.watcher.note(f"{each.name}: {each.cpu.model}, {each.cores} cores, {free} of memory free")
        here = nodes[self._settle("node", "Node", choices=list(nodes))]
        if (shared := processors.shared_type([each.cpu for each in nodes.values()])) != "host":
            cost = processors.cost_of(shared, here.cpu)
            self.watcher.note(f"to migrate while it runs, the VM needs `cpu: cluster`: {shared}, which {cost}")
        offer = proposal.offer(client, here)
        storage = offer.storages[self._settle("storage", "Storage for its disk", choices=offer.for_disks)]
        if self.given.get("template") or release < node.FIRST_RELEASE_TO_IMPORT or not offer.for_images:
            self._require("template", "The id of a cloud-init template to clone")
        else:
            self.block["image_storage"] = name = offer.for_images[0]
            if "import" not in offer.storages[name].content:
                self.commands.append(node.widening(name, offer.storages[name], "import"))
        self._settle("bridge", "Bridge", choices=offer.bridges)
        self._settle("cores", "Cores", str(here.cores))
        self._settle("memory", "Memory", options.size_text(offer.memory))
        self._settle("disk", "Disk", options.size_text(proposal.disk_size(storage, self._spec.memory or 0)))
        if self._require("address", "Its address with the prefix length, such as 10.0.0.5/24, or dhcp") != "dhcp":
            self._settle("gateway", "Gateway", _first_host(self.block["address"]))
        else:
            self._settle("hostname", "The name or address at which it will answer")
        self.block["pool"] = USUAL_POOL  # which keeps the token away from every other VM
        self.commands.append(f"pveum pool add {USUAL_POOL}")

    def _require(self, key: str, question: str) -> str:
        if not (answer := self._settle(key, question)):
            raise BadInput(f"This is needed: {question[0].lower()}{question[1:]}.", f"Add --{key}.")
        return answer


def _first_host(address: str) -> str:
    try:
        return str(ipaddress.ip_interface(address).network[1])
    except (ValueError, IndexError):
        return ""
