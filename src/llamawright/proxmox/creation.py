"""Making a guest, from an image or by cloning a template."""

import secrets
import uuid
from functools import partial

from llamawright.agent.errors import BadInput
from llamawright.config.proxmox import ProxmoxSpec
from llamawright.proxmox import images, inventory, node, options, placement, privileges, wanted
from llamawright.proxmox.actions import Cluster, Step, retry
from llamawright.proxmox.changes import Target
from llamawright.proxmox.client import Parameters
from llamawright.proxmox.inventory import Vm
from llamawright.proxmox.kinds import VM
from llamawright.proxmox.refusals import Reason

TASK_KINDS = ("qmcreate", "qmclone", "vzcreate")
PROXMOX_MAC_PREFIX = "BC:24:11"


class Creation:
    """The work of making one guest.

    The constructor checks all that can be checked beforehand, and changes nothing.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        client = cluster.client
        spec = cluster.spec
        release = node.release(client)
        if not (spec.template or spec.is_container):
            node.check_can_import(release)
        # First, because the lists that follow silently leave out what the token may not use.
        _check_privileges(cluster, release)
        self._template = _checked_template(cluster)
        if self._template:
            cluster.require(*needs_of_a_clone(spec, self._template))
        if spec.pool:
            node.check_pool(client, spec.pool)
        here = placement.choose(client, spec, self._template)
        self.shortage = placement.shortage(spec, here)
        cpu = placement.cpu_type(client, spec, here, vm=None, reporter=cluster.reporter)
        self._target = Target(spec, here, cpu)
        self._node = here.name
        self._image = self._find_image()
        self._warn_of_the_resolver()

    @property
    def action(self) -> str:
        """The words that list what `make` does."""
        how = f"clone template {self._template.vmid} as" if self._template else "create"
        return (
            f"{how} {self._cluster.kind.noun} {wanted.dns_name(self._cluster.name)} on {self._node}"
        )

    def preparations(self) -> list[Step]:
        """The steps that must run before `make`: a download, if the node lacks the image."""
        client = self._cluster.client
        image = self._image
        if not image or images.is_stored(client, self._node, image):
            return []
        download = partial(images.download, client, self._node, image, self._cluster.reporter)
        return [Step(f"download {image.name} to {image.storage}", download)]

    def make(self, public_key: str) -> Vm:
        """Make the VM. If any id will do and somebody else takes ours first, try another."""
        attempt = partial(self._make_under_a_free_id, public_key)
        if self._cluster.spec.vmid:
            return attempt()
        return retry(attempt, when=Reason.ID_TAKEN)

    def _find_image(self) -> images.Image | None:
        spec = self._cluster.spec
        if spec.template:
            return None
        if spec.is_container and not spec.image_url:
            return images.from_the_catalogue(self._cluster.client, self._node, spec)
        return images.resolve(spec)

    def _warn_of_the_resolver(self) -> None:
        cluster = self._cluster
        if cluster.spec.nameservers or (self._template and "nameserver" in self._template.config):
            return
        if warning := node.resolver_warning(cluster.client, self._node):
            cluster.reporter.warn(warning)

    def _make_under_a_free_id(self, public_key: str) -> Vm:
        client = self._cluster.client
        vmid = node.free_id(client, self._cluster.spec)
        if self._template:
            self._clone(self._template, vmid)
        else:
            self._create(vmid, public_key)
        return inventory.read(client, self._node, vmid, self._cluster.kind)

    def _create(self, vmid: int, public_key: str) -> None:
        cluster = self._cluster
        config = self._options_from_the_image(public_key)
        parameters: Parameters = {**config, "vmid": vmid, "pool": cluster.spec.pool}
        path = f"/nodes/{self._node}/{cluster.kind.api}"
        cluster.task(self.action, "post", path, parameters).run()

    def _options_from_the_image(self, public_key: str) -> dict[str, str]:
        assert self._image
        name = self._cluster.name
        spec = self._cluster.spec
        volume = self._image.volume
        if spec.is_container:
            # The mark needs the MAC, so Proxmox is not left to choose it.
            mac = spec.mac or f"{PROXMOX_MAC_PREFIX}:{secrets.token_bytes(3).hex(':')}"
            return wanted.container(name, self._target, mac.upper(), volume, public_key)
        identity = str(uuid.uuid4())
        qcow2 = node.storages(self._cluster.client, self._node)[spec.storage].takes_qcow2
        return wanted.from_image(name, self._target, identity, volume, public_key, qcow2)

    def _clone(self, template: Vm, vmid: int) -> None:
        cluster = self._cluster
        parameters: Parameters = {
            "newid": vmid,
            "name": wanted.dns_name(cluster.name),
            "description": wanted.notes(cluster.name, wanted.clone_identity(vmid)),
            "full": 1,  # a linked clone would tie the VM to the template, and to its storage
            "storage": cluster.spec.storage,
            "pool": cluster.spec.pool,
            "target": None if self._node == template.node else self._node,
        }
        cluster.task(self.action, "post", f"{template.path}/clone", parameters).run()


def needs_of_a_clone(spec: ProxmoxSpec, template: Vm) -> list[privileges.Need]:
    card = wanted.network_card(spec, template.config)
    on_its_own_bridge = privileges.on_bridge(card["bridge"], card.get("tag"))
    return [*privileges.to_clone(template.config), on_its_own_bridge]


def _check_privileges(cluster: Cluster, release: tuple[int, ...]) -> None:
    spec = cluster.spec
    vmid = node.free_id(cluster.client, spec)
    needs = privileges.to_create(spec, vmid)
    if not (spec.guest_address or spec.is_container):
        to_learn_its_address = privileges.for_guest_agent(release)
        needs.append(privileges.on_future_vm(spec, vmid, *to_learn_its_address))
    cluster.require(*needs)


def _checked_template(cluster: Cluster) -> Vm | None:
    """The template that the host file names, if any. One that cannot serve is refused."""
    vmid = cluster.spec.template
    if not vmid:
        return None
    template = inventory.by_id(cluster.client, vmid)
    if not template or template.kind is not VM or not options.is_template(template.config):
        raise BadInput(
            f"There is no template with the id {vmid}.",
            f"Correct `template`, or run `qm template {vmid}`.",
        )
    if "user=" in template.config.get("cicustom", "") and not cluster.spec.vendor_data:
        raise BadInput(
            f"The template {vmid} has user data of its own, "
            "with which the VM would not get our login and key.",
            f"Make it vendor data: qm set {vmid} --cicustom vendor=STORAGE:snippets/FILE",
        )
    return template
