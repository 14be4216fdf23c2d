"""The guests' images: where they are published, their checksums, and getting one onto the node."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath
from urllib.parse import unquote, urljoin, urlsplit

import requests

from llamawright.agent.errors import BadInput, Failure
from llamawright.agent.progress import Reporter
from llamawright.config.consistency import is_unprotected
from llamawright.config.proxmox import ImageName, ProxmoxSpec
from llamawright.proxmox import tasks
from llamawright.proxmox.client import Client, root_cause
from llamawright.proxmox.kinds import CONTAINER, kind_of

LIST_TIMEOUT_SECONDS = 60
ALGORITHM_BY_DIGITS = {64: "sha256", 128: "sha512"}
CHECKSUM_LINE = re.compile(r"([0-9A-Fa-f]{64}|[0-9A-Fa-f]{128}) [ *](.+)")


@dataclass(frozen=True)
class Publication:
    url: str
    checksum_list: str


def _ubuntu(version: str, codename: str) -> Publication:
    folder = f"https://cloud-images.ubuntu.com/releases/{codename}/release"
    return Publication(f"{folder}/ubuntu-{version}-server-cloudimg-amd64.img", "SHA256SUMS")


def _debian(version: str, codename: str) -> Publication:
    # Not "genericcloud", whose kernel leaves out the drivers for hardware that is passed through.
    folder = f"https://cloud.debian.org/images/cloud/{codename}/latest"
    return Publication(f"{folder}/debian-{version}-generic-amd64.qcow2", "SHA512SUMS")


PUBLICATIONS: dict[ImageName, Publication] = {
    "ubuntu-26.04": _ubuntu("26.04", "resolute"),
    "ubuntu-24.04": _ubuntu("24.04", "noble"),
    "debian-13": _debian("13", "trixie"),
    "debian-12": _debian("12", "bookworm"),
}


@dataclass(frozen=True)
class Image:
    name: ImageName
    url: str
    checksum: str  # empty for one in the node's catalogue, which the node checks by itself
    storage: str
    content: str
    filename: str

    @property
    def volume(self) -> str:
        return f"{self.storage}:{self.content}/{self.filename}"


def resolve(spec: ProxmoxSpec) -> Image:
    """The image that the host file names, with its own checksum or else the publisher's."""
    publication = PUBLICATIONS[spec.image]
    url = spec.image_url or publication.url
    checksum = spec.image_checksum or _published_checksum(url, publication.checksum_list)
    checksum = checksum.lower()
    # Publishers replace images in place, hence the checksum. Proxmox goes by the extension,
    # and Ubuntu's ".img" is qcow2 too.
    extension = _archive_extension(url) if spec.is_container else ".qcow2"
    filename = f"llamawright-{spec.image}-{checksum[:16]}{extension}"
    content = kind_of(spec).image_content
    return Image(spec.image, url, checksum, spec.image_storage, content, filename)


def from_the_catalogue(client: Client, node: str, spec: ProxmoxSpec) -> Image:
    """The newest standard template of that system, of those that the node knows."""
    catalogue = client.get(f"/nodes/{node}/aplinfo")
    offered = {
        entry["template"]: entry
        for entry in catalogue
        if entry["package"] == f"{spec.image}-standard" and "_amd64." in entry["template"]
    }
    if not offered:
        raise BadInput(
            f"The catalogue of {node} has no template for {spec.image}.",
            "Run `pveam update` there, or choose another `image`.",
        )
    filename = max(offered, key=lambda name: [int(part) for part in re.findall(r"\d+", name)])
    url = offered[filename]["location"]
    return Image(spec.image, url, "", spec.image_storage, CONTAINER.image_content, filename)


def parse_checksums(text: str) -> dict[str, str]:
    """File name to checksum, from the output of sha256sum or sha512sum."""
    checksums = {}
    for line in text.splitlines():
        if match := CHECKSUM_LINE.fullmatch(line.strip()):
            checksum, filename = match.groups()
            checksums[filename] = checksum
    return checksums


def is_stored(client: Client, node: str, image: Image) -> bool:
    """Whether the node has the image.

    The name is proof enough: the node gives it to a download only once the checksum has matched.
    """
    volumes = client.get(f"/nodes/{node}/storage/{image.storage}/content", content=image.content)
    return any(volume["volid"] == image.volume for volume in volumes)


def download(client: Client, node: str, image: Image, reporter: Reporter) -> None:
    if image.checksum:
        path = f"/nodes/{node}/storage/{image.storage}/download-url"
        parameters = {
            "content": image.content,
            "url": image.url,
            "filename": image.filename,
            "checksum": image.checksum,
            "checksum-algorithm": ALGORITHM_BY_DIGITS[len(image.checksum)],
        }
    else:
        path = f"/nodes/{node}/aplinfo"
        parameters = {"storage": image.storage, "template": image.filename}
    upid = client.begin("post", path, parameters)
    fix = (
        f"Check that {node} can fetch {image.url}. A checksum mismatch follows a new release of "
        "the image: update `image_checksum` if it is set, or else try again once the mirrors have "
        "caught up."
    )
    if not image.checksum:
        fix = f"Check that {node} can fetch {image.url}, and run `pveam update` there."
    tasks.finish(client, upid, f"download {image.name}", reporter, fix)


def _archive_extension(url: str) -> str:
    extension = re.search(r"\.tar\.(gz|xz|zst)$", urlsplit(url).path)
    if not extension:
        raise BadInput(
            f"A container is made from an archive, and {url} is none.",
            "Remove `image_url`, or name a .tar.zst, .tar.xz or .tar.gz file.",
        )
    return extension[0]


def _published_checksum(image_url: str, list_name: str) -> str:
    list_url = urljoin(image_url, list_name)
    fix = "Check `image` and `image_url`, or give the checksum yourself as `image_checksum`."
    try:
        reply = requests.get(list_url, timeout=LIST_TIMEOUT_SECONDS)
        reply.raise_for_status()
    except requests.RequestException as error:
        raise Failure(
            f"Cannot fetch the checksum list {list_url}: {root_cause(error)}", fix
        ) from None
    if not is_unprotected(list_url) and any(is_unprotected(r.url) for r in (*reply.history, reply)):
        raise Failure(f"The checksum list {list_url} is redirected to plain HTTP.", fix)
    filename = unquote(PurePosixPath(urlsplit(image_url).path).name)
    checksum = parse_checksums(reply.text).get(filename)
    if checksum is None:
        raise Failure(f"{list_url} has no checksum for {filename}.", fix)
    return checksum
