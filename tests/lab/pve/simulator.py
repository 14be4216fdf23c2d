"""The simulator as tests see it: start it, point a host file at it, inject faults, read what happened."""

import re
import tempfile
import threading
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from tests.lab.pve import container_api, guest_api, node_api, power_api, vm_api
from tests.lab.pve.access import Access
from tests.lab.pve.cluster import Callback, Cluster, Node, SimulatedVm, Storage
from tests.lab.pve.mirror import IMAGE_PATH, Mirror
from tests.lab.pve.routing import dispatch
from tests.lab.pve.server import Certificate, Rejection, Request, api_handler, serving
from tests.lab.pve.tasks import Tasks

NODE = "pve"
TOKEN_ID = "llamawright@pve!provision"
RELEASES = {8: "8.4.14", 9: "9.1.4"}
ZEN_3_FLAGS = "fpu sse sse2 pni ssse3 sse4_1 sse4_2 popcnt aes avx avx2 fma f16c bmi1 bmi2 abm movbe xsave svm"
ROUTES = [*node_api.ROUTES, *vm_api.ROUTES, *power_api.ROUTES, *guest_api.ROUTES, *container_api.ROUTES]


@dataclass
class Hook:
    pattern: str  # searched for in "METHOD /path"
    after: bool
    action: Callable[[], object]


class Simulator:
    """One node, on which the token may do everything. Change `cluster` for anything else.

    The callbacks run inside the start, stop and destroy tasks, and an exception from one fails its task.
    """

    def __init__(
        self,
        version: int = 9,
        node_flags: str = ZEN_3_FLAGS,
        on_start: Callback | None = None,
        on_stop: Callback | None = None,
        on_destroy: Callback | None = None,
        task_seconds: float = 0.05,
    ) -> None:
        self.cluster = Cluster(
            release=RELEASES[version],
            nodes={NODE: Node(node_flags)},
            storages={
                "local": Storage({"backup", "import", "iso", "vztmpl"}, type="dir"),
                "local-lvm": Storage({"images", "rootdir"}),
            },
            access=Access(version, TOKEN_ID),
            tasks=Tasks(task_seconds),
            on_start=on_start,
            on_stop=on_stop,
            on_destroy=on_destroy,
        )
        self.vms = self.cluster.vms
        self.mirror = Mirror()
        self.secret = str(uuid.uuid4())
        self.behind_a_proxy = False
        self.requests: list[Request] = []
        self._hooks: list[Hook] = []
        self._one_at_a_time = threading.Lock()

    def __enter__(self) -> "Simulator":
        with ExitStack() as stack:
            self.certificate = Certificate(Path(stack.enter_context(tempfile.TemporaryDirectory())))
            self._mirror_address = stack.enter_context(serving(self.mirror.handler()))
            handler = api_handler(self._answer, lambda: self.behind_a_proxy)
            self._address = stack.enter_context(serving(handler, self.certificate.context))
            stack.callback(lambda: self.cluster.tasks.join())
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def settings(self) -> dict[str, str]:
        """The keys of a host file's `proxmox:` block that point it here."""
        return {
            "api": self._address,
            "token_id": TOKEN_ID,
            "fingerprint": self.certificate.fingerprint,
            "node": NODE,
            "image_url": f"http://{self._mirror_address}{IMAGE_PATH}",
        }

    @property
    def changes(self) -> list[Request]:
        return [request for request in self.requests if request.method != "GET"]

    def add_vm(self, vmid: int, node: str = NODE, **config: str) -> SimulatedVm:
        """Add a running VM that somebody else made."""
        self.vms[vmid] = SimulatedVm(vmid, node, {"smbios1": f"uuid={uuid.uuid4()}"} | config, running=True)
        return self.vms[vmid]

    def add_usual_vm(self, vmid: int, node: str = NODE, **config: str) -> SimulatedVm:
        """Add a running VM as Proxmox's own wizard makes them."""
        self.cluster.storages["local-lvm"].volumes[f"vm-{vmid}-disk-0"] = b"theirs"
        usual = {
            "name": "llama-box",
            "cpu": "x86-64-v2-AES",
            "cores": "4",
            "memory": "16384",
            "boot": "order=ide2;scsi0;net0",
            "ide2": "none,media=cdrom",
            "scsi0": f"local-lvm:vm-{vmid}-disk-0,iothread=1,size=32G",
            "net0": "virtio=BC:24:11:AA:BB:CC,bridge=vmbr0,firewall=1",
        }
        return self.add_vm(vmid, node, **usual | config)

    def add_container(self, vmid: int, node: str = NODE, **config: str) -> SimulatedVm:
        """Add a running container as Proxmox's own wizard makes them."""
        self.cluster.storages["local-lvm"].volumes[f"vm-{vmid}-disk-0"] = b"theirs"
        usual = {
            "hostname": "llama-box",
            "unprivileged": "1",
            "cores": "4",
            "memory": "16384",
            "rootfs": f"local-lvm:vm-{vmid}-disk-0,size=32G",
            "net0": "name=eth0,bridge=vmbr0,firewall=1,hwaddr=BC:24:11:AA:BB:CC,ip=dhcp,type=veth",
        }
        self.vms[vmid] = SimulatedVm(vmid, node, usual | config, running=True, kind="lxc")
        return self.vms[vmid]

    def add_template(self, vmid: int, node: str = NODE, **config: str) -> None:
        self.add_usual_vm(vmid, node, name="template", template="1", **config).running = False

    def before(self, pattern: str, action: Callable[[], object]) -> None:
        """Do something once, just before the next request whose "METHOD /path" matches."""
        self._hooks.append(Hook(pattern, False, action))

    def fail(self, pattern: str, status: int, reason: str = "", *, after_acting: bool = False) -> None:
        """Answer the next matching request with an error, or with status 0 hang up on it."""

        def reject() -> None:
            raise Rejection(status, reason)

        self._hooks.append(Hook(pattern, after_acting, reject))

    def _answer(self, request: Request) -> object:
        with self._one_at_a_time:
            self.requests.append(request)
            if request.authorization != f"PVEAPIToken={TOKEN_ID}={self.secret}":
                raise Rejection(401, "Authentication failed!")
            self._run_hook(request, after=False)
            data = dispatch(ROUTES, self.cluster, request)
            self._run_hook(request, after=True)
            return data

    def _run_hook(self, request: Request, after: bool) -> None:
        for hook in self._hooks:
            if hook.after == after and re.search(hook.pattern, f"{request.method} {request.path}"):
                self._hooks.remove(hook)
                hook.action()
                return
