import pytest

from llamawright.agent.errors import BadInput
from llamawright.config.document import Document
from llamawright.config.loading import parse_host


@pytest.mark.parametrize("line", ["key{}: 1\n", "  chat{}: {{model: /a.gguf, cache_type_k: q9}}\n"])
def test_reading_stops_at_the_hundredth_problem(tmp_path, line):
    text = "servers:\n" + "".join(line.format(number) for number in range(300))
    with pytest.raises(BadInput) as raised:
        parse_host(Document(tmp_path / "box.yaml", text.encode()))
    *problems, last = raised.value.cause.splitlines()
    assert len(problems) == 100 and "box.yaml:2: " in problems[0]
    assert last.endswith("box.yaml: the rest was not checked. Mend these 100 problems first.")
