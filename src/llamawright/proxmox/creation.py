"""Making a VM, from a cloud image or by cloning a template."""

import uuid
from functools import partial

from llamawright.agent.errors import BadInput
from llamawright.proxmox import images, inventory, node, placement, privileges, wanted
from llamawright.proxmox.actions import Cluster, Step, retry
from llamawright.proxmox.client import Parameters
from llamawright.proxmox.differences import Target
from llamawright.proxmox.inventory import Vm

TASK_KINDS = ("qmcreate", "qmclone")


class Creation:
    """Making one checks all that can be checked beforehand, and changes nothing."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        client, spec = cluster.client, cluster.spec
        release = node.release(client)
        if not spec.template:
            node.check_can_import(release)
        # First, because the lists that follow silently leave out what the token may not use.
        vmid = node.free_id(client, spec)
        to_find_it = () if spec.guest_address else privileges.for_guest_agent(release)
        cluster.require(*privileges.to_create(spec, vmid), privileges.on_future_vm(spec, vmid, *to_find_it))
        self._template = template_of(cluster)
        here = placement.choose(client, spec, self._template, cluster.reporter)
        self._target = Target(spec, here, placement.cpu_type(client, spec, here, None, cluster.reporter))
        self._image = None if spec.template else images.resolve(spec)

    @property
    def action(self) -> str:
        how = f"clone template {self._template.vmid} as" if self._template else "create"
        return f"{how} VM {wanted.dns_name(self._cluster.name)} on {self._target.node.name}"

    def preparations(self) -> list[Step]:
        client, image, where = self._cluster.client, self._image, self._target.node.name
        if not image or images.is_stored(client, where, image):
            return []
        download = partial(images.download, client, where, image, self._cluster.reporter)
        return [Step(f"download {image.name} to {image.storage}", download)]

    def make(self, public_key: str) -> Vm:
        def under_a_free_id() -> Vm:
            vmid = node.free_id(self._cluster.client, self._cluster.spec)
            (self._cloning(self._template, vmid) if self._template else self._importing(vmid, public_key)).run()
            return inventory.read(self._cluster.client, self._target.node.name, vmid)

        if self._cluster.spec.vmid:
            return under_a_free_id()
        return retry(under_a_free_id, when="already exists")  # somebody else took the id first

    def _importing(self, vmid: int, public_key: str) -> Step:
        cluster = self._cluster
        assert self._image
        options = wanted.from_image(cluster.name, self._target, str(uuid.uuid4()), self._image.volume, public_key)
        path = f"/nodes/{self._target.node.name}/qemu"
        return cluster.task(self.action, "post", path, {**options, "vmid": vmid, "pool": cluster.spec.pool})

    def _cloning(self, template: Vm, vmid: int) -> Step:
        cluster, where = self._cluster, self._target.node.name
        parameters: Parameters = {
            "newid": vmid,
            "name": wanted.dns_name(cluster.name),
            "description": wanted.notes(cluster.name, wanted.clone_identity(vmid)),
            "full": 1,  # a linked clone would tie the VM to the template, and to its storage
            "storage": cluster.spec.storage,
            "pool": cluster.spec.pool,
            "target": None if where == template.node else where,
        }
        return cluster.task(self.action, "post", f"{template.path}/clone", parameters)


def template_of(cluster: Cluster) -> Vm | None:
    if not (vmid := cluster.spec.template):
        return None
    template = inventory.by_id(cluster.client, vmid)
    if not template or template.config.get("template") != "1":
        raise BadInput(f"There is no template with the id {vmid}.", f"Correct `template`, or run `qm template {vmid}`.")
    if "user=" in template.config.get("cicustom", "") and not cluster.spec.vendor_data:
        raise BadInput(
            f"The template {vmid} has user data of its own, with which the VM would not get our login and key.",
            f"Make it vendor data: qm set {vmid} --cicustom vendor=STORAGE:snippets/FILE",
        )
    return template
