"""Seeded text that shells, units and parsers like to mistake for something else."""

import random

PIECES = (
    *"'\"%$;\\\n\t `#&|<>*?~:,={}[]!\r",
    *(
        "%h",
        "%%",
        "${HOME}",
        "$HOME",
        "$(touch pwned)",
        "`touch pwned`",
        "\\n",
        "\\\n",
        " ; ",
        "--",
        "-x",
        "é",
        "日本",
        "a",
    ),
)


def awkward(dice: random.Random, without: str = "") -> str:
    pieces = [piece for piece in PIECES if not set(piece) & set(without)]
    return dice.choice(("", "", "-", "--")) + "".join(dice.choices(pieces, k=dice.randint(1, 7)))
