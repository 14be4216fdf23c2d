import json
import re
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from llamawright.config.document import Document
from llamawright.config.loading import parse_host
from llamawright.config.playbook import Playbook
from llamawright.config.reader import read
from llamawright.config.reference import schema_text, settings_page
from llamawright.tasks.program import EXAMPLES as EXAMPLES_BY_TASK
from tests.lab.controller import CHECKOUT
from tests.lab.manual import missing_line

PAGES = [*sorted(CHECKOUT.glob("*.md")), *sorted((CHECKOUT / "docs").rglob("*.md"))]
EXAMPLES = [text for page in PAGES for text in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)]
SERVER = "servers:\n  chat:\n"


def test_the_settings_page_is_current():
    assert (CHECKOUT / "docs/settings.md").read_text() == settings_page(), "run ./inv reference"
    assert (CHECKOUT / "docs/host.schema.json").read_text() == schema_text(), "run ./inv reference"


def test_the_schema_takes_good_files_and_sees_common_mistakes():
    schema = json.loads(schema_text())
    Draft7Validator.check_schema(schema)
    files = [*CHECKOUT.glob("hosts/*.yaml"), *CHECKOUT.glob("tests/fixtures/*/box.yaml")]
    for text in [
        *(path.read_text() for path in files),
        *(each for each in EXAMPLES if re.match("(?!steps)[a-z]", each)),
    ]:
        Draft7Validator(schema).validate(yaml.safe_load(text))
    for mistake in ({"contxt": 1}, {"port": 70000}, {"cache_type_k": "q9"}, {"context": "long"}, {"jinja": "ture"}):
        assert not Draft7Validator(schema).is_valid({"servers": {"chat": mistake}})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / (file or page.name)).read_text(), re.MULTILINE)
        assert not anchor or anchor in [re.sub(r"[^\w-]", "", each.lower().replace(" ", "-")) for each in headings]


@pytest.mark.parametrize("text", EXAMPLES, ids=lambda text: text.split()[0])
def test_each_example_is_valid(text):
    if text.startswith("steps:"):
        assert read(Document(Path("example.yaml"), text.encode()), Playbook).steps
        return
    text = SERVER + text if text.startswith(" ") else text.replace(".example", ".lan")
    text += "" if "servers:" in text else f"{SERVER}    model: /a.gguf\n"
    text += "" if re.search("local:|proxmox:", text) else "local: true\n"
    assert parse_host(Document(Path("example.yaml"), text.encode())).servers["chat"].model


def test_every_how_to_page_is_followed_by_a_test():
    tests = "".join(path.read_text() for path in CHECKOUT.glob("tests/*/test_manual*.py"))
    followed = set(re.findall(r'(?:page\("|blocks_of\("how-to/)([\w-]+)"', tests))
    assert followed == {page.stem for page in CHECKOUT.glob("docs/how-to/*.md")}


def test_a_transcript_may_differ_in_its_numbers_and_omissions_but_not_in_its_words():
    printed = "+ build  took 31.5 s (32 s)\nan aside\nkey abc\n"
    assert missing_line(["+ build took 2 s", "...", "key ..."], printed) is None
    assert missing_line(["+ build lasted 2 s"], printed) == "+ build lasted 2 s"
    assert missing_line(["key ...", "an aside"], printed) == "an aside"


def test_the_commands_page_has_every_task():
    page = (CHECKOUT / "docs/commands.md").read_text()
    assert [task for task in EXAMPLES_BY_TASK if f"`{task}`" not in page.partition("## Flags")[0]] == []
