import hashlib
from urllib.parse import urljoin

import pytest
import requests

from tests.lab.hub import Hub

WEIGHTS = bytes(range(256)) * 4


@pytest.fixture
def hub():
    with Hub() as hub:
        files = {"config.json": b"", "a.gguf": WEIGHTS, "big/b 1.gguf": b"1", "big/b 2.gguf": b"2"}
        hub.add("owner/model", files, token="secret")
        yield hub


@pytest.fixture
def get():
    with requests.Session() as session:
        session.trust_env = False
        yield session.get


def test_a_listing_comes_in_pages_with_checksums(hub, get):
    first = get(f"{hub.url}/api/models/owner/model/tree/main?recursive=true")
    last = get(first.links["next"]["url"])
    entries = {entry["path"]: entry for entry in first.json() + last.json()}
    assert list(entries) == ["a.gguf", "big", "big/b 1.gguf", "big/b 2.gguf", "config.json"]
    assert not last.links
    assert entries["a.gguf"]["lfs"]["oid"] == hashlib.sha256(WEIGHTS).hexdigest()
    assert entries["config.json"]["oid"] == "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"  # git's empty blob


def test_a_gated_file_needs_its_token_and_comes_from_the_cdn(hub, get):
    url = f"{hub.url}/owner/model/resolve/main/big/b%201.gguf"
    assert get(url).status_code == 401
    assert get(url, headers={"Authorization": "Bearer wrong"}).status_code == 403
    assert get(url, headers={"Authorization": "Bearer secret"}).content == b"1"
    assert hub.requests[-1].server == "cdn"


def test_downloads_can_be_cut_resumed_and_spoiled(hub, get):
    url, rest = hub.publish("a.bin", WEIGHTS), {"Range": "bytes=100-"}
    hub.cut_after = 100
    with pytest.raises(requests.exceptions.ChunkedEncodingError, match="100 bytes read"):
        get(url)
    assert get(url, headers=rest).content == WEIGHTS[100:]
    assert get(url, headers={"Range": "bytes=1024-"}).status_code == 416
    hub.ignore_range = True
    assert get(url, headers=rest).content == WEIGHTS
    hub.corrupt = True
    assert get(url).content == WEIGHTS[:-1] + b"\0"


def test_the_index_links_to_an_sdist_under_its_normalised_name(hub, get):
    hub.publish_sdist("Some_Project", "some_project-1.0.tar.gz", b"source")
    page = get(f"{hub.url}/simple/some-project/")
    link = urljoin(page.url, page.text.split('"')[1])
    assert link.endswith(f"#sha256={hashlib.sha256(b'source').hexdigest()}")
    assert get(link).content == b"source"
