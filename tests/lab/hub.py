"""A local Hugging Face Hub with its CDN, which also serves plain URLs and a Python package index."""

import hashlib
import json
import math
import re
import threading
import time
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path, PurePosixPath
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

PAGE_SIZE = 3
PIECE = 1 << 18
LFS_SUFFIXES = (".gguf", ".safetensors")
LFS_SIZE = 10_000_000


@dataclass(frozen=True)
class Request:
    server: str  # "hub" or "cdn"
    path: str  # as sent, with its query
    headers: Message


@dataclass(frozen=True)
class _File:
    data: bytes
    entry: dict  # its row in a listing


class Hub:
    """Every revision of a repository holds the same files. Set the fault attributes at any time."""

    def __init__(self, host: str = "127.0.0.1") -> None:
        self.requests: list[Request] = []
        self.cut_after: int | None = None  # drop the next download that is longer than this, once
        self.corrupt = False  # change the last byte of every download
        self.ignore_range = False
        self.largest_piece = math.inf  # refuse to send more bytes at once
        self.bytes_per_second = math.inf
        self.rate_limited = 0  # answer so many more requests with 429
        self._repos: dict[str, dict[str, _File]] = {}
        self._tokens: dict[str, str | None] = {}
        self._blobs: dict[str, bytes] = {}
        self._published: dict[str, bytes] = {}
        self._sdists: dict[str, dict[str, str]] = {}
        self._servers = [_Server(host, _HubHandler, self), _Server(host, _CdnHandler, self)]
        self.url, self.cdn_url = (f"http://{host}:{server.server_port}" for server in self._servers)

    def __enter__(self) -> "Hub":
        for server in self._servers:
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def add(self, repo: str, files: dict[str, bytes | Path], token: str | None = None) -> None:
        """Add or replace files in OWNER/NAME. A token gates the files, but not their listing."""
        self._tokens[repo] = token
        for path, content in files.items():
            file = _describe(path, _read(content))
            self._repos.setdefault(repo, {})[path] = file
            if "lfs" in file.entry:
                self._blobs[file.entry["lfs"]["oid"]] = file.data

    def add_header(self, repo: str, path: str, header: bytes, size: int) -> None:
        """A file that is listed at that size, and of which only the start can be fetched."""
        self.add(repo, {path: header})
        self._repos[repo][path].entry["size"] = size

    def publish(self, name: str, content: bytes | Path) -> str:
        self._published[name] = _read(content)
        return f"{self.url}/files/{quote(name)}"

    def publish_sdist(self, project: str, filename: str, data: bytes | Path) -> None:
        self.publish(filename, data)
        digest = hashlib.sha256(self._published[filename]).hexdigest()
        self._sdists.setdefault(re.sub(r"[-_.]+", "-", project).lower(), {})[filename] = digest


def _read(content: bytes | Path) -> bytes:
    return content.read_bytes() if isinstance(content, Path) else content


def _describe(path: str, data: bytes) -> _File:
    entry = {"type": "file", "path": path, "size": len(data)}
    in_git = data
    if path.endswith(LFS_SUFFIXES) or len(data) >= LFS_SIZE:
        digest = hashlib.sha256(data).hexdigest()
        in_git = f"oid sha256:{digest}\nsize {len(data)}\n".encode()  # git holds only a pointer
        entry["lfs"] = {"oid": digest, "size": len(data), "pointerSize": len(in_git)}
    return _File(data, entry | {"oid": hashlib.sha1(b"blob %d\0%b" % (len(in_git), in_git)).hexdigest()})


class _Server(ThreadingHTTPServer):
    def __init__(self, host: str, handler: type["_Handler"], hub: Hub) -> None:
        super().__init__((host, 0), handler)
        self.hub = hub

    def server_bind(self) -> None:
        # The inherited method would look the address up in DNS.
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]


class _Handler(BaseHTTPRequestHandler):
    name: str
    routes: tuple[tuple[str, str], ...]  # a path's pattern, and the method that takes its groups

    def do_GET(self) -> None:
        self.hub: Hub = self.server.hub
        self.hub.requests.append(Request(self.name, self.path, self.headers))
        if self.hub.rate_limited:
            self.hub.rate_limited -= 1
            self.reply(429, b"", {"RateLimit": '"api";r=0;t=217'})
            return
        for pattern, method in self.routes:
            if match := re.fullmatch(pattern, urlsplit(self.path).path):
                try:
                    getattr(self, method)(*map(unquote, match.groups("")))
                except ConnectionError:
                    self.close_connection = True
                return
        self.refuse(404, "NotFound")

    do_HEAD = do_GET

    def log_message(self, *_: object) -> None:
        pass

    def reply(self, status: int, body: bytes, headers: dict[str, str], stop_at: int | None = None) -> None:
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.send_body(memoryview(body)[:stop_at])

    def send_body(self, body: memoryview) -> None:
        began = time.monotonic()
        for sent in range(0, len(body), PIECE):
            if (early := began + sent / self.hub.bytes_per_second - time.monotonic()) > 0:
                time.sleep(early)
            self.wfile.write(body[sent : sent + PIECE])

    def refuse(self, status: int, code: str) -> None:
        headers = {"Content-Type": "application/json", "X-Error-Code": code}
        self.reply(status, json.dumps({"error": code}).encode(), headers)

    def download(self, data: bytes | None) -> None:
        if data is None:
            return self.refuse(404, "EntryNotFound")
        if self.hub.corrupt and data:
            data = data[:-1] + bytes([data[-1] ^ 0xFF])
        status, headers = 200, {"Accept-Ranges": "bytes", "Content-Type": "application/octet-stream"}
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if wanted and not self.hub.ignore_range:
            first, last = int(wanted[1]), min(int(wanted[2] or len(data)), len(data) - 1)
            if first > last:
                return self.reply(416, b"", {"Content-Range": f"bytes */{len(data)}"})
            headers["Content-Range"] = f"bytes {first}-{last}/{len(data)}"
            status, data = 206, data[first : last + 1]
        if len(data) > self.hub.largest_piece:
            return self.refuse(400, "BadRequest")
        stop_at = None
        if self.command == "GET" and self.hub.cut_after is not None and len(data) > self.hub.cut_after:
            stop_at, self.hub.cut_after = self.hub.cut_after, None
        return self.reply(status, data, headers, stop_at)


class _CdnHandler(_Handler):
    name = "cdn"
    routes = ((r"/blobs/(\w+)", "blob"),)

    def blob(self, digest: str) -> None:
        self.download(self.hub._blobs.get(digest))


class _HubHandler(_Handler):
    name = "hub"
    routes = (
        (r"/api/models/([^/]+/[^/]+)/tree/[^/]+(?:/(.*))?", "tree"),
        (r"/([^/]+/[^/]+)/resolve/[^/]+/(.+)", "resolve"),
        (r"/files/(.+)", "published"),
        (r"/simple/?", "projects"),
        (r"/simple/([^/]+)/?", "project"),
    )

    def tree(self, repo: str, folder: str) -> None:
        if repo not in self.hub._repos:
            return self.no_such_repo()
        entries = {PurePosixPath(path): file.entry for path, file in self.hub._repos[repo].items()}
        for parent in {parent for path in entries for parent in path.parents[:-1]}:
            entries[parent] = {"type": "directory", "path": str(parent), "size": 0, "oid": "0" * 40}
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        depth = None if query.get("recursive", "").lower() in ("true", "1") else 1
        listing = [entries[path] for path in sorted(entries) if PurePosixPath(folder) in path.parents[:depth]]

        start = int(query.get("cursor", 0))
        end = start + PAGE_SIZE
        headers = {"Content-Type": "application/json"}
        if end < len(listing):
            headers["Link"] = f'<{self.hub.url}{url.path}?{urlencode(query | {"cursor": end})}>; rel="next"'
        return self.reply(200, json.dumps(listing[start:end]).encode(), headers)

    def resolve(self, repo: str, path: str) -> None:
        if repo not in self.hub._repos:
            return self.no_such_repo()
        token, given = self.hub._tokens[repo], self.headers.get("Authorization")
        if token and given != f"Bearer {token}":
            return self.refuse(403 if given else 401, "GatedRepo")
        file = self.hub._repos[repo].get(path)
        if file and (lfs := file.entry.get("lfs")):
            linked = {"X-Linked-ETag": f'"{lfs["oid"]}"', "X-Linked-Size": str(lfs["size"])}
            return self.reply(302, b"", {"Location": f"{self.hub.cdn_url}/blobs/{lfs['oid']}", **linked})
        return self.download(file and file.data)

    def no_such_repo(self) -> None:
        # The Hub does not tell a stranger whether a repository is private or absent.
        self.refuse(404 if "Authorization" in self.headers else 401, "RepoNotFound")

    def published(self, name: str) -> None:
        self.download(self.hub._published.get(name))

    def projects(self) -> None:
        self.links({project: f"/simple/{project}/" for project in self.hub._sdists})

    def project(self, project: str) -> None:
        if not (files := self.hub._sdists.get(project)):
            return self.refuse(404, "NotFound")
        return self.links({name: f"../../files/{quote(name)}#sha256={digest}" for name, digest in files.items()})

    def links(self, targets: dict[str, str]) -> None:
        anchors = "".join(f'<a href="{target}">{name}</a>\n' for name, target in targets.items())
        page = f"<!DOCTYPE html>\n<html><body>\n{anchors}</body></html>\n"
        self.reply(200, page.encode(), {"Content-Type": "text/html"})
