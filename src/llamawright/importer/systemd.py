"""The command in a systemd unit, or in one of Podman's Quadlet files."""

import re

from llamawright.importer import containers
from llamawright.importer.invocation import Invocation, listed
from llamawright.importer.shell.state import State
from llamawright.importer.starts import in_container, in_words
from llamawright.importer.surroundings import Surroundings
from llamawright.importer.words import SPREAD, UNKNOWN

READ_KEYS = ("ExecStart", "Environment", "EnvironmentFile", "WorkingDirectory")
FENCING_KEYS = ("IPAddressDeny", "PrivateNetwork", "NetworkNamespacePath")
# Each stands for an option of `podman run`.
QUADLET_KEYS = {
    "Volume": "--volume",
    "Mount": "--mount",
    "PublishPort": "--publish",
    "Network": "--network",
    "Environment": "--env",
    "EnvironmentFile": "--env-file",
    "WorkingDir": "--workdir",
    "Entrypoint": "--entrypoint",
    "AddDevice": "--device",
    "Secret": "--secret",
    "Pod": "--pod",
}
LOOSE = ""  # the key of a line of flags that no backslash joins to the one before
EXEC_PREFIXES = "-+!:"
KEY_AND_VALUE = re.compile(r"^(?:(\w+) *= *|(?=-))(.*)", re.MULTILINE)
WORD = re.compile(r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[^\s\\]|\\.?)++""")
# The inside of double quotes, the inside of single quotes, or unquoted text.
WORD_PART = re.compile(r""""((?:[^"\\]|\\.)*+)"|'((?:[^'\\]|\\.)*+)'|((?:[^"'\\]|\\.?)++|.)""")
ESCAPE_OR_SPECIFIER = re.compile(r"\\(?P<escaped>.)|%(?P<specifier>[%a-zA-Z])")
ESCAPES = dict(zip("abfnrtvs\\\"';", "\a\b\f\n\r\t\v \\\"';", strict=True))


def in_unit(text: str, around: Surroundings) -> list[Invocation]:
    values = _values(text)
    user = "".join(values.get("User", [])[-1:])

    def words(key: str) -> list[str]:
        return [word for line in values.get(key, []) for word in _words(line, user)]

    unit = Invocation([])
    environment = dict(word.partition("=")[::2] for word in words("Environment"))
    for path in values.get("EnvironmentFile", []):
        was_in_doubt = unit.may_have_a_key
        environment |= around.environment_in(" ".join(_words(path.lstrip("-"), user)), unit)
        if unit.may_have_a_key and not was_in_doubt:  # that file has the last word
            environment = {name: f"{UNKNOWN}${name}" for name in environment}
    state = State.of(environment, "".join(words("WorkingDirectory")[-1:]).lstrip("-"))

    invocations = []
    for line in values.get("ExecStart", []):
        command = _expanded(_words(line.lstrip(EXEC_PREFIXES), user), environment)
        invocations += in_words(command, around, state)
    left_out = listed(key for key in values if key not in (*READ_KEYS, LOOSE))
    for invocation in invocations:
        invocation.add_loose(_expanded(words(LOOSE), environment))
        invocation.notes += unit.notes
        invocation.may_have_a_key |= unit.may_have_a_key
        invocation.may_be_private |= any(key in values for key in FENCING_KEYS)
        if left_out:
            note = f"The server gets a unit of its own, so these are left out: {left_out}."
            invocation.notes.append(note)
    return invocations


def in_quadlet(text: str, around: Surroundings) -> list[Invocation]:
    own_section = re.search(r"^\s*\[Container\](.*?)(?=^\s*\[\w+\]|\Z)", text, re.M | re.S)
    values = _values(own_section[1] if own_section else text)

    def words(key: str) -> list[str]:
        given = [word for line in values.get(key, []) for word in _words(line, user="")]
        return _expanded(given, {})

    options = [f"{flag}={word}" for key, flag in QUADLET_KEYS.items() for word in words(key)]
    command = [*options, *words("PodmanArgs"), *words("Image")[-1:], *words("Exec")]
    invocations = in_container(containers.run_of(command, around, outer={}), around)
    for invocation in invocations:
        invocation.add_loose(words(LOOSE))
    return invocations


def _values(text: str) -> dict[str, list[str]]:
    """Each key's values, in order. An empty one cancels those before it."""
    lines = [line.strip() for line in text.splitlines()]
    uncommented = "\n".join(line for line in lines if not line.startswith(("#", ";")))
    values: dict[str, list[str]] = {}
    for key, value in KEY_AND_VALUE.findall(uncommented.replace("\\\n", " ")):
        values[key] = [*values.get(key, []), value] if value else []
    return values


def _words(line: str, user: str) -> list[str]:
    """Split a value into words, and resolve their quotes, escapes and specifiers."""
    specifiers = {"%": "%", "h": "~", "u": user or f"{UNKNOWN}%u"}

    def meaning(match: re.Match[str]) -> str:
        if match["escaped"]:
            return ESCAPES.get(match["escaped"], match[0])
        return specifiers.get(match["specifier"], UNKNOWN + match[0])

    return [ESCAPE_OR_SPECIFIER.sub(meaning, _unquoted(word)) for word in WORD.findall(line)]


def _unquoted(word: str) -> str:
    return "".join(double or single or bare for double, single, bare in WORD_PART.findall(word))


def _expanded(words: list[str], environment: dict[str, str]) -> list[str]:
    """Expand variables as systemd does: a lone `$NAME` is split into words, `${NAME}` is not."""

    def meaning(match: re.Match[str]) -> str:
        return environment.get(match[1], f"{UNKNOWN}${match[1]}") if match[1] else "$"

    expanded: list[str] = []
    for word in words:
        if lone := re.fullmatch(r"\$(\w+)", word):
            value = meaning(lone)
            is_unknown = value.startswith(UNKNOWN)
            expanded += [SPREAD + word] if is_unknown else map(_unquoted, WORD.findall(value))
        else:
            expanded.append(re.sub(r"\$(?:\$|\{(\w+)\})", meaning, word))
    return expanded
