"""Seeded start scripts in the styles that people write, and what real bash makes of them."""

import os
import random
import subprocess

RECORDER = """\
#!/bin/sh
[ "$1" = --version ] && exit
printf '%s\\0' "$PWD" "${LLAMA_ARG_BATCH-}" "${LLAMA_API_KEY-}" "$@" >> "$RECORD"
"""
KEY = "hush-hush"
VALUES = {
    "-m": ["/srv/m/a.gguf", "/srv/m/my model.gguf", "/srv/m/q(4).gguf"],
    "-c": ["4096", "49152", "32768"],
    "-t": ["2", "6", "12"],
    "-ub": ["256", "2048"],
    "-ngl": ["20", "99"],
    "--port": ["8000", "9100"],
    "--host": ["0.0.0.0", "127.0.0.1"],
    "--alias": ["helper", "it's", "a b", "x#y", "\u00e9$x"],
    "-ot": ["blk\\.(1\\d)\\.ffn_(up|down)=CPU", "exps=CPU"],
    "--chat-template-kwargs": ['{"a":false,"b":"c d"}'],
    "--api-key": [KEY],
    "--metrics": None,
}
# The script's caller decides these, or the machine does.
OPEN_CONDITIONS = ['[ -n "$MODE" ]', '[ "$1" = big ]', "[[ -d /proc/1 ]]", "grep -q x /dev/null", "[ $# -gt 0 ]"]
CERTAIN_CONDITIONS = ["true", "false", "[ 1 -lt 2 ]", "[[ abc == a* ]]", '[ -z "x" ]', "! false", "test a != a"]
NOISE = [
    "# llama-server -m /old.gguf --port 1",
    'echo "starting llama-server -m $HOME" >/dev/null',
    "llama-server --version",
    "set -o pipefail",
    "pkill() { :; }; pkill -f llama-server",
    "unused() { llama-server -m /never.gguf; }",
    "cat >/dev/null <<END\nllama-server -m /usage.gguf\nEND",
    "X=$(echo llama-server -m /x.gguf | wc -c)",
]


def run(folder, text, environment, arguments):
    """Return the folder, two variables and the arguments of the one server that bash starts."""
    recorder, record = folder / "llama-server", folder / "record"
    recorder.write_text(RECORDER)
    recorder.chmod(0o755)
    record.write_text("")
    environment = {"PATH": f"{folder}:{os.defpath}", "RECORD": str(record), "HOME": "/home/me"} | environment
    subprocess.run(["bash", "-c", text, "start.sh", *arguments], env=environment, cwd=folder, capture_output=True)
    return record.read_text().split("\0")[:-1]


class Generator:
    """`is_certain` tells whether all that the script does follows from its text."""

    def __init__(self, seed):
        self.dice = random.Random(seed)
        self.lines = ["#!/bin/bash"] if self.dice.random() < 0.7 else []
        self.is_certain = True
        self.may_be_open = self.dice.random() < 0.5
        self.names = (f"{self.dice.choice(['V', 'my_v'])}{number}" for number in range(1000))
        self.text = self._script()

    def _script(self):
        dice = self.dice
        self.lines += dice.sample(NOISE, dice.randint(0, 2))
        if dice.random() < 0.3:
            export = dice.choice(["export LLAMA_ARG_BATCH=512", "set -a; LLAMA_ARG_BATCH=64; set +a"])
            self.lines.append(self._maybe(dice.choice([export, f"export LLAMA_API_KEY={KEY}", "LLAMA_ARG_BATCH=9"])))
        others = dice.sample(list(VALUES)[1:], dice.randint(1, 6))
        again = [flag for flag in others if flag != "-ot" and dice.random() < 0.15]
        arguments = [self._argument(flag) for flag in ["-m", *others, *again]]
        program = dice.choice(["llama-server", "nice -n 5 llama-server", "env A=b llama-server", "${PROGRAM}"])
        self.lines.append('PROGRAM="$(command -v llama-server)"')
        gap = dice.choice([" ", " \\\n  ", " `# why` \\\n  "])
        command = gap.join([program, *arguments])
        shapes = ["{}", "exec {}", "{} >/dev/null 2>&1 &\nwait", "main() {{\n{}\n}}\nmain", "(cd / && {})", "{} | cat"]
        return "\n".join([*self.lines, dice.choice(shapes).format(command), ""])

    def _argument(self, flag):
        dice, name = self.dice, next(self.names)
        words = flag if VALUES[flag] is None else f"{flag} {self._value(flag)}"
        way = dice.choice(["plain", "plain", "plain", "array", "text", "function", "alternative"])
        if way == "array":
            self.lines += [f"{name}=()", self._maybe(f"{name}+=({words})", flag)]
            return dice.choice([f'"${{{name}[@]}}"', f'${{{name}[@]+"${{{name}[@]}}"}}'])
        if way == "function":
            self.lines += [f'add{name}() {{ local one=$1; shift; {name}+=("$one" "$@"); }}', f"{name}=()"]
            self.lines.append(self._maybe(f"add{name} {words}", flag))
            return f'"${{{name}[@]}}"'
        if way == "text" and flag in ("-c", "-t", "--host", "--api-key", "--port"):
            value = dice.choice(VALUES[flag])
            adding = dice.choice([f'{name}+=" {flag} {value}"', f'{name}="${name} {flag} {value}"'])
            self.lines += [f'{name}=""', self._maybe(adding)]
            return f"${name}"
        if way == "alternative" and flag != "-m":
            self.lines += [f"{name}=", self._maybe(f"{name}=1")]
            values = [self._quoted(dice.choice(VALUES[flag]), '"')] if VALUES[flag] else []
            return f"${{{name}:+{' '.join([flag, *values])}}}"
        return words

    def _value(self, flag):
        dice, name = self.dice, next(self.names)
        value, other = dice.choice(VALUES[flag]), dice.choice(VALUES[flag])
        first, second = self._quoted(value), self._quoted(other)
        cut = dice.randint(0, len(value))
        start, end = self._quoted(value[:cut]), self._quoted(value[cut:])
        ways = {
            "literal": ([], first),
            "pieces": ([f"{name}={start}"], f'"${{{name}}}"{end}'),
            "joined": ([f"{name}a={start}; {name}b={end}", f"{name}=${name}a${name}b"], f'"${name}"'),
            "appended": ([f"{name}={start}", f"{name}+={end}"], f'"${name}"'),
            "default": ([f"{name}d={first}", f'{name}="${{{name}:-${name}d}}"'], f'"${name}"'),
            "assigned": ([f"{name}d={first}", f"{name}=", f': "${{{name}:=${name}d}}"'], f'"${name}"'),
            "trimmed": ([f"{name}={first}.bak"], f'"${{{name}%.bak}}"'),
            "subshell": ([f"{name}={first}", f"({name}={second})", f"{name}={second} true"], f'"${name}"'),
            "local": ([f"{name}={first}", f"f{name}() {{ local {name}={second}; }}; f{name}"], f'"${name}"'),
            "loop": ([f"for i in {second} {first}; do {name}=$i; done"], f'"${name}"'),
            "item": ([f"declare -a {name}=({second} {first})"], f'"${{{name}[1]}}"'),
            "case": ([f"case b in a) {name}={second};; b|c) {name}={first};; *) {name}=;; esac"], f'"${name}"'),
            "branch": None,
        }
        if value.isdecimal():
            half = int(value) // 2
            ways["sum"] = ([f"{name}={half}"], dice.choice([f"$(({name} * 2))", f"$(( (${name} + 1) * 2 - 8 / 4 ))"]))
        if self.may_be_open:
            ways["read"] = ([f"{name}={first}", f"read -r {name} <<< {second}"], f'"${name}"')
            ways["output"] = ([f"{name}=$(printf %s {first})"], f'"${name}"')
            loop = f"while [ $# -gt 0 ]; do case $1 in big) {name}={second};; esac; shift; done"
            ways["options"] = ([f"{name}={first}", loop], f'"${name}"')
        way = dice.choice(sorted(ways))
        self.is_certain &= way not in ("read", "output", "options")
        lines, word = ways[way] or ([f"{name}={first}", self._maybe(f"{name}={second}")], f'"${name}"')
        self.lines += lines
        return word

    def _maybe(self, statement, flag=None):
        dice = self.dice
        if flag == "-m" or dice.random() < 0.3:
            return statement
        condition = dice.choice(CERTAIN_CONDITIONS + OPEN_CONDITIONS * self.may_be_open)
        self.is_certain &= condition in CERTAIN_CONDITIONS
        shapes = ["{} && {{ {}; }}", "{} || {{ {}; }}", "if {}; then\n  {}\nfi", "if {}; then :; else {}; fi"]
        return dice.choice(shapes).format(condition, statement)

    def _quoted(self, text, quote=None):
        quote = self.dice.choice(["'", '"', "\\"]) if quote is None else quote
        if quote == "'":
            return "'" + text.replace("'", "'\\''") + "'"
        if quote == '"' or not text or text[0] == " ":
            return '"' + "".join(f"\\{each}" if each in '"\\$' else each for each in text) + '"'
        return "".join(each if each.isalnum() or each in "/._-=:" else f"\\{each}" for each in text)
