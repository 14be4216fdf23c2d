"""The door's page, in Chromium. These tests share a host."""

import json
import re
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import pytest
import requests
from playwright.sync_api import expect, sync_playwright

from llamawright.agent.errors import Failure
from llamawright.agent.host import Host
from llamawright.agent.servers import loaded, loader
from llamawright.agent.store.applied import load_setup
from llamawright.agent.store.layout import Layout
from llamawright.agent.store.state import OpenRun
from tests.lab.controller import eventually
from tests.lab.door import Elsewhere, ask, give_a_door, server_block, waiting
from tests.lab.local import local_host
from tests.lab.reporter import Notes
from tests.lab.upstream import tiny_gguf

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("door-page")]

HOSTILE = "<img/src=x/onerror=alert(1)>" + "W" * 120
HOSTILE_ANSWER = (
    f"</div><script>alert(1)</script>{HOSTILE}\n\n  [a](javascript:alert(1)) &amp; `b` 🦙 \u202eevil" + "\n." * 60
)
# With nowhere to resolve a name, the browser can reach nothing but the door.
FLAGS = ["--no-sandbox", "--disable-gpu", "--disable-background-networking"]
FLAGS += ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
PHONE, DESKTOP = 390, 1280
KEYS = {"mum": "mums-key", "kid": "kids-key", "cron": "crons-key", "pupil": "pupils-key"}
MARK = {"X-Llamawright-Page": "1"}


@pytest.fixture(scope="module")
def house(tmp_path_factory):
    with local_host(tmp_path_factory.mktemp("page")) as host, Elsewhere() as host.far:
        host.far.wake()
        host.environment |= {name.upper(): key for name, key in KEYS.items()}
        keys = {name: {"env": name.upper()} for name in KEYS}
        keys["mum"]["owner"] = True
        keys["kid"]["models"] = ["chat", "far"]
        keys["pupil"]["models"] = ["tutor"]
        remotes = {"far": {"url": host.far.url, "slots": 1}, HOSTILE: {"url": host.far.url}}
        host.door = give_a_door(host, keys=keys, remotes=remotes)
        secret = server_block(host.model, pinned=True, aliases=[HOSTILE + "2"])
        chat = {"context": 2048, "parallel": 1, "names": {"tutor": {"system": "Be kind."}}}
        host.write(servers={"chat": chat | {"model": tiny_gguf(host.folder / "Tiny-Q4_K_M.gguf")}, "secret": secret})
        host.run("provision")
        host.settle()
        yield host


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium") or "chromium", args=FLAGS)


@pytest.fixture
def visit(house, browser):
    """Opens the page, and afterwards sees that it fitted, ran cleanly and asked nobody but the door."""
    pages, faults = [], []

    def open_it(name, width=DESKTOP, url=None, **options):
        login = None if url else {"username": "anyone", "password": KEYS[name]}
        page = browser.new_page(viewport={"width": width, "height": 800}, http_credentials=login, **options)
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("console", lambda line: "Failed to load resource" in line.text or faults.append(line.text))
        page.on("request", lambda request: house.door[7:] in request.url or faults.append(request.url))
        page.goto(url or house.door)
        expect(page.locator("#viewer")).to_contain_text(name)
        pages.append(page)
        return page

    yield open_it
    house.far.behave = None
    too_wide = "[document.documentElement, conversation].some(each => each.scrollWidth > each.clientWidth)"
    for page in pages:
        if page.evaluate(too_wide):
            faults.append("it is too wide")
        page.close()
    assert faults == []


def card(page, name):
    return page.locator("#models > li").filter(has=page.get_by_role("heading", name=name, exact=True))


def say(page, text, model=None):
    if model:
        page.get_by_label("Model", exact=True).select_option(model)
    page.get_by_label("Message").fill(text)
    page.get_by_role("button", name="Send").click()


def tab_to(page, target):
    for _ in range(20):
        if target.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail("The keyboard does not reach it.")


def streaming(*steps):
    """How the remote answers. A step is a delta, bytes to send as they are, or something to call."""

    def behave(handler):
        handler.send_response(200)
        handler.send_header("Content-Type", "text/event-stream")
        handler.end_headers()
        with suppress(ConnectionError):
            for step in steps:
                if isinstance(step, dict):
                    step = f"data: {json.dumps({'choices': [{'delta': step}]}, ensure_ascii=False)}\n\n".encode()
                step(handler) if callable(step) else handler.wfile.write(step)

    return behave


def as_the_page(house, name, path="state", method="GET", **headers):
    return requests.request(method, f"{house.door}/page/{path}", auth=("", KEYS[name]), headers=MARK | headers)


def is_loaded(house, name="chat"):
    listed = requests.get(f"{house.door}/v1/models/{name}", headers={"x-api-key": KEYS["mum"]})
    return listed.json()["loaded"]


@pytest.mark.parametrize(("width", "scheme"), [(PHONE, "dark"), (DESKTOP, "light")])
def test_an_owner_chats_unloads_and_loads(house, visit, width, scheme):
    page = visit("mum", width, color_scheme=scheme)
    chat = card(page, "chat")
    expect(chat).to_contain_text(re.compile(r"Ready.*Tiny-Q4_K_M.*2,048\stokens.*Memory\d+\sMiB.*\d\stokens/s"))
    expect(card(page, HOSTILE)).to_be_visible()
    expect(card(page, "secret")).to_contain_text("Always loaded")
    expect(card(page, "secret").get_by_role("button")).to_have_count(0)
    expect(page.locator("#runs")).to_contain_text("chat passed its checks")
    expect(page.locator("#addresses")).to_contain_text(f"{house.door}/v1")

    page.get_by_role("button", name="Unload chat").click()
    expect(chat).to_contain_text("Not loaded")
    expect(page.get_by_role("button", name="Load chat", exact=True)).to_be_enabled()  # so the unload has ended
    assert len(house.server_pids()) == 1
    say(page, "What is the capital of France?", "chat")
    expect(page.locator(".answer")).to_contain_text(re.compile(r"Paris.*began after"))
    expect(page.locator("#requests li").first).to_contain_text("mum asked chat")
    expect(page.locator("#usage")).to_contain_text("mum")

    page.get_by_role("button", name="Unload chat").click()
    page.get_by_role("button", name="Load chat", exact=True).click()
    expect(chat).to_contain_text("Ready")
    assert len(house.server_pids()) == 2 and KEYS["mum"] not in page.content()


def test_the_keyboard_does_it_all_with_the_login_in_the_url(house, visit):
    page = visit("mum", PHONE, house.door.replace("//", f"//me:{KEYS['mum']}@"))
    tab_to(page, page.get_by_label("Message"))
    page.keyboard.type("Hello.")
    page.keyboard.press("Shift+Enter")
    page.keyboard.type("The capital of Italy?\n")
    expect(page.locator(".answer")).to_contain_text("Rome")
    assert page.locator(".question").text_content() == "Hello.\nThe capital of Italy?"
    tab_to(page, page.get_by_role("button", name="Unload chat"))
    for state in ("Not loaded", "Ready"):  # the focus stays on the button while the page is drawn anew
        page.keyboard.press("Enter")
        expect(card(page, "chat")).to_contain_text(state)
        expect(card(page, "chat").get_by_role("button")).to_be_enabled()


def test_an_answer_streams_as_text_with_its_thought_apart_and_can_be_stopped(house, visit):
    page = visit("kid", PHONE)
    go_on, hung_up = threading.Event(), threading.Event()
    thought, said = {"reasoning_content": "<b>Hm.</b>"}, {"content": HOSTILE_ANSWER}
    end = b'data: {"timings": {"predicted_n": 7, "predicted_per_second": 12.5}}\n\ndata: [DONE]\n\n'
    house.far.behave = streaming(thought, said, lambda _: go_on.wait(300), {"content": "!"}, end)
    say(page, HOSTILE, "far")
    answer = page.locator(".answer").last
    expect(answer).to_contain_text("evil")
    expect(page.get_by_role("button", name="Stop")).to_be_in_viewport(ratio=1)
    expect(card(page, "far")).to_contain_text(re.compile("Answering.*Speed now"))
    go_on.set()
    expect(answer).to_contain_text(re.compile(r"7\stokens · 12.5\stokens/s"))
    assert answer.locator("> .text").text_content() == HOSTILE_ANSWER + "!"
    expect(answer.get_by_text("<b>Hm.</b>")).to_be_hidden()
    answer.get_by_text("Thinking").click()
    expect(answer.get_by_text("<b>Hm.</b>")).to_be_visible()
    expect(page.locator("#conversation .text *")).to_have_count(0)

    for stop in (page.get_by_role("button", name="Stop").click, lambda: page.get_by_label("Message").press("Escape")):
        hung_up.clear()
        tagged = {"content": "<think>Well.</think>\nOnce"}
        house.far.behave = streaming(tagged, lambda handler: handler.rfile.read(1), lambda _: hung_up.set())
        say(page, "Go on.")
        expect(answer.locator("> .text")).to_have_text("Once")
        stop()
        expect(answer).to_contain_text("stopped")
        assert hung_up.wait(60)
    sent = [each["content"] for each in json.loads(house.far.posts[-1].body)["messages"]]
    assert sent == [HOSTILE, HOSTILE_ANSWER + "!", "Go on.", "Once", "Go on."]


def test_a_failure_is_told_and_costs_no_message(house, visit):
    page = visit("kid")
    failures = {
        "<b>Too long": lambda handler: handler.answer(400, {"error": {"message": "<b>Too long"}}),
        "No memory": streaming(b'error: {"message": "No memory"}\n\n'),
        "cut off": streaming({"role": "assistant"}),
    }
    for words, house.far.behave in failures.items():
        say(page, "A long letter", "far")
        expect(page.locator(".answer").get_by_role("alert")).to_contain_text(words)
        expect(page.get_by_label("Message")).to_have_value("A long letter")
    assert len(json.loads(house.far.posts[-1].body)["messages"]) == 1
    page.get_by_role("button", name="New chat").click()
    expect(page.locator("#conversation")).to_be_empty()


def test_only_an_owner_sees_others_and_why_they_waited(house, visit):
    mum, kid = visit("mum"), visit("kid")
    release = threading.Event()
    house.far.behave = lambda handler: release.wait(300) and handler.answer(200, {})
    assert ask(house.door, "secret", KEYS["cron"]).ok and ask(house.door, "chat", KEYS["kid"]).ok
    with ThreadPoolExecutor() as pool:
        for _ in range(2):
            pool.submit(ask, house.door, "far", KEYS["cron"])
        eventually(lambda: as_the_page(house, "mum").json()["queue"][:1] and waiting(house.door, KEYS["kid"]))
        eventually(lambda: as_the_page(house, "mum").json()["queue"][0]["seconds"] > 1.2)
        for page in (mum, kid):
            expect(page.locator("#queue")).to_contain_text("1 waiting")
        expect(mum.locator("#queue")).to_contain_text("cron waits for far")
        told = as_the_page(house, "kid").text
        release.set()
    expect(mum.locator("#requests")).to_contain_text("Slow because it waited")
    expect(kid.locator("#requests")).to_contain_text("kid asked chat")
    expect(kid.locator("#models").get_by_role("button")).to_have_count(0)

    offered = {name: as_the_page(house, name).json()["models"][0]["chat_names"] for name in ("kid", "pupil")}
    assert offered == {"kid": ["chat", "tutor"], "pupil": ["tutor"]}

    metrics = {name: requests.get(f"{house.door}/metrics", auth=("", KEYS[name])).text for name in KEYS}
    assert all(each in metrics["mum"] for each in ('key="cron"', 'key="kid"', 'server="secret"', "generation_info{"))
    assert all(each in metrics["kid"] for each in ('key="kid"', 'server="chat"', "generation_info{"))
    assert (
        re.findall("cron|mum|secret|Be kind|onerror|localhost", told + as_the_page(house, "kid").text + metrics["kid"])
        == []
    )
    assert [as_the_page(house, name, "unload/chat", "POST").status_code for name in ("kid", "cron")] == [403, 403]
    assert is_loaded(house)


def test_another_site_can_do_nothing_with_the_browsers_password(house, browser):
    """It is on loopback, from where a page may call the door with a key of its own."""
    context = browser.new_context()
    page = context.new_page()
    served = page.goto(house.door.replace("//", f"//me:{KEYS['mum']}@"))
    assert "frame-ancestors 'none'" in served.headers["content-security-policy"]
    expect(page.locator("#viewer")).to_contain_text("mum")
    page.goto(f"http://127.0.0.1:{house.far.port}")
    tries = """async ([door, mark]) => {
        const tried = async (path, rest) => (await fetch(door + path, {credentials: "include", ...rest})).status;
        return [
            await tried("/metrics"),
            await tried("/page/state", {headers: mark}),
            await tried("/page/unload/chat", {method: "POST"}),
            await tried("/page/unload/chat", {method: "POST", headers: mark}),
            await tried("/v1/chat/completions", {method: "POST", headers: mark, body: "{}"}),
        ];
    }"""
    assert page.evaluate(tries, [house.door, MARK]) == [401] * 5
    context.close()
    assert as_the_page(house, "mum", "unload/chat", "POST", Origin="http://localhost:1").status_code == 401
    assert as_the_page(house, "mum", "unload/chat").status_code == 400 and is_loaded(house)


def test_an_unload_waits_for_an_answer_keeps_nobody_waiting_and_says_why_it_is_refused(house):
    refusal = as_the_page(house, "mum", "unload/secret", "POST")
    assert refusal.status_code == 409 and "pinned" in refusal.json()["error"]["message"]
    assert [as_the_page(house, "mum", f"load/{name}", "POST").status_code for name in ("far", "a%20b")] == [404, 404]
    assert ask(house.door, "chat", KEYS["kid"]).ok
    address = ("127.0.0.1", house.settings["servers"]["chat"]["inner_port"])
    with ThreadPoolExecutor() as pool, socket.create_connection(address):  # a long answer
        unloaded = pool.submit(as_the_page, house, "mum", "unload/chat", "POST")
        wait([unloaded], 2)
        assert ask(house.door, "chat", KEYS["kid"], timeout=20).ok and not unloaded.done()
    assert unloaded.result().status_code == 204 and not is_loaded(house)


def test_a_server_that_is_being_judged_is_not_unloaded(house, monkeypatch):
    assert ask(house.door, "chat", KEYS["kid"]).ok
    layout = Layout(house.root)
    host = Host(layout, load_setup(layout), Notes())
    monkeypatch.setattr(loaded, "holder_of", lambda _: "a job")
    host.state.open_run = OpenRun("rebuild", [], "secret", False)
    assert loader.would_unload(host, "chat")
    host.state.open_run = OpenRun("rebuild", [], "chat", False)
    with pytest.raises(Failure, match="being tested"):
        loader.unload(host, "chat")
    assert is_loaded(house)


def test_looking_is_no_use_and_a_hidden_page_asks_nothing(house, visit):
    def signs_of_use():
        paths = house.root.glob("run/door/own/**/*")
        return {path: path.stat().st_mtime_ns for path in paths}, len(house.far.posts)

    assert as_the_page(house, "mum", "unload/chat", "POST").ok
    before = signs_of_use()
    page = visit("mum")
    page.clock.install()
    page.reload()
    expect(card(page, "chat")).to_contain_text("Not loaded")
    page.evaluate("() => { const real = fetch; window.asked = 0; window.fetch = (...all) => (asked++, real(...all)) }")
    hide = "hidden => { Object.defineProperty(document, 'hidden', {value: hidden, configurable: true}); "
    hide += "document.dispatchEvent(new Event('visibilitychange')); return asked }"
    page.clock.run_for(6000)
    looks = page.evaluate(hide, True)
    page.clock.run_for(600_000)
    assert looks > 0 and page.evaluate(hide, False) == looks + 1
    assert signs_of_use() == before and not is_loaded(house)


def test_a_door_with_no_key_is_run_from_the_host_and_tells_of_a_crash(house, visit):
    """This one changes the host, and so comes last."""
    del house.settings["door"]["keys"]
    house.write(watch={"interval": 1}, gate={"probation": 0})
    house.run("provision")
    assert ask(house.door).ok
    page = visit("on the host itself", PHONE, house.door)
    expect(page.get_by_role("button", name="Unload chat")).to_be_visible()

    def from_afar(method, path):
        return requests.request(method, f"{house.door}/page/{path}", headers=MARK | {"X-Forwarded-For": "192.0.2.7"})

    seen = from_afar("GET", "state").json()
    assert (seen["requests"], seen["by_key"], len(seen["models"])) == ([], {}, 4)
    assert from_afar("POST", "unload/chat").status_code == 403
    for headers in ({}, MARK | {"Origin": "http://localhost:1"}):
        assert requests.post(f"{house.door}/page/unload/chat", headers=headers).status_code == 403

    house.kill_servers()
    eventually(lambda: any(run["headline"] == "`chat` crashed" for run in house.history()))
    assert requests.post(f"{house.door}/page/load/chat", headers=MARK).ok  # after which the host is described anew
    page.reload()
    expect(page.locator("#runs .bad").filter(has_text="chat crashed")).to_have_count(1)
