import re
from pathlib import Path

import pytest

from llamawright.config.document import Document
from llamawright.config.loading import parse_host
from llamawright.config.playbook import Playbook
from llamawright.config.reader import read
from llamawright.config.reference import settings_page
from tests.lab.controller import CHECKOUT

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
EXAMPLES = [text for page in PAGES for text in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)]
SERVER = "servers:\n  chat:\n"


def test_the_settings_page_is_current():
    assert (CHECKOUT / "docs/settings.md").read_text() == settings_page(), "run ./inv reference"


@pytest.mark.parametrize("text", EXAMPLES, ids=lambda text: text.split()[0])
def test_each_example_is_valid(text):
    if text.startswith("steps:"):
        assert read(Document(Path("example.yaml"), text.encode()), Playbook).steps
        return
    text = SERVER + text if text.startswith(" ") else text.replace(".example", ".lan")
    text += "" if "servers:" in text else f"{SERVER}    model: /a.gguf\n"
    text += "" if re.search("local:|proxmox:", text) else "local: true\n"
    assert parse_host(Document(Path("example.yaml"), text.encode())).servers["chat"].model
