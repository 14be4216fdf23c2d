"""A stand-in for an image's publisher: one image, with Ubuntu's and Debian's kinds of checksum list."""

import hashlib

from tests.lab.pve.server import Handler

IMAGE_PATH = "/images/cloud-amd64.img"
QCOW2_MAGIC = b"QFI\xfb"


class Mirror:
    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}
        self.requests: list[str] = []
        self.publish(QCOW2_MAGIC + bytes(range(256)) * 256)

    def publish(self, image: bytes) -> None:
        listed = {
            "cloud-amd64.img.manifest": b"before",
            "cloud-amd64.img": image,
            "cloud-arm64.img": b"after",
        }
        self.files[IMAGE_PATH] = image
        for algorithm, gap in (("sha256", " *"), ("sha512", "  ")):
            lines = (f"{hashlib.new(algorithm, data).hexdigest()}{gap}{name}\n" for name, data in listed.items())
            self.files[f"/images/{algorithm.upper()}SUMS"] = "".join(lines).encode()

    def handler(self) -> type[Handler]:
        mirror = self

        class MirrorHandler(Handler):
            def do_GET(self) -> None:
                mirror.requests.append(self.path)
                if self.path in mirror.files:
                    self.reply(200, "OK", mirror.files[self.path])
                else:
                    self.reply(404, "Not Found", b"")

        return MirrorHandler
