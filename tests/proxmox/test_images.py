"""Cloud images and their checksums."""

import hashlib
from typing import get_args

import pytest

from llamawright.agent.errors import Failure
from llamawright.config.proxmox import ImageName
from llamawright.proxmox import images
from tests.lab.pve.mirror import IMAGE_PATH, QCOW2_MAGIC
from tests.proxmox.support import KEY, spec_for


@pytest.mark.parametrize("image", get_args(ImageName))
def test_each_image_is_checked_against_its_publishers_kind_of_list(pve, machine, image):
    machine(image=image).ensure(KEY)
    algorithm = "sha256" if image.startswith("ubuntu") else "sha512"
    assert pve.mirror.requests == [f"/images/{algorithm.upper()}SUMS", IMAGE_PATH]
    assert pve.changes[0].parameters["checksum-algorithm"] == algorithm


def test_the_default_image_comes_from_its_publisher(pve):
    image = images.resolve(spec_for(pve, image_url=None, image_checksum="0" * 64))
    assert image.url.startswith("https://cloud-images.ubuntu.com/")
    assert image.url.endswith("/ubuntu-26.04-server-cloudimg-amd64.img")


def test_a_given_checksum_replaces_the_list(pve, machine):
    machine(image_checksum=hashlib.sha512(pve.mirror.files[IMAGE_PATH]).hexdigest().upper()).ensure(KEY)
    assert pve.mirror.requests == [IMAGE_PATH]


def test_an_image_is_downloaded_again_only_when_it_has_a_new_release(pve, machine):
    machine("first").ensure(KEY)
    machine("second").ensure(KEY)
    assert pve.mirror.requests.count(IMAGE_PATH) == 1
    pve.mirror.publish(QCOW2_MAGIC + b"newer")
    machine("third").ensure(KEY)
    assert pve.cluster.storages["local-lvm"].volumes["vm-102-disk-0"].endswith(b"newer")


def test_a_damaged_image_makes_no_vm(pve, machine):
    pve.mirror.files[IMAGE_PATH] += b"damage"
    with pytest.raises(Failure, match=r"could not download ubuntu-26\.04: checksum mismatch"):
        machine().ensure(KEY)
    assert pve.vms == pve.cluster.storages["local"].volumes == {}


@pytest.mark.parametrize(("listing", "message"), [(None, "404"), (b"<html>", "no checksum for cloud-amd64")])
def test_without_a_checksum_nothing_is_downloaded(pve, machine, listing, message):
    del pve.mirror.files["/images/SHA256SUMS"]
    if listing:
        pve.mirror.files["/images/SHA256SUMS"] = listing
    with pytest.raises(Failure, match=message) as caught:
        machine().ensure(KEY)
    assert "image_checksum" in caught.value.fix
    assert pve.changes == []


@pytest.mark.parametrize(
    ("kind", "bar"),
    [("download", ("download ubuntu-26.04", 60, 100)), ("qmcreate", ("create VM ironkeep on pve", 34, 100))],
)
def test_progress_is_the_last_percentage_in_the_tasks_log(pve, machine, reporter, kind, bar):
    with pve.cluster.tasks.held(kind) as release:
        pve.before(f":{kind}:.*/log", release)
        machine().ensure(KEY)
    assert bar in reporter.bars
