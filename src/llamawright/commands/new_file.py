"""Putting a new host file in its place."""

from pathlib import Path

from llamawright.commands.frame import Frame
from llamawright.config.reference import schema_text
from llamawright.display import views

SCHEMA = ".schema.json"
HEADING = f"""\
# yaml-language-server: $schema={SCHEMA}
# After an edit, `plan` shows what would change, and `provision` applies it.
"""


def write_new(frame: Frame, path: Path, text: str, to_do_first: str = "") -> None:
    """Write the host file and say what comes next. A dry run only prints it."""
    frame.document.update(path=str(path), text=text)
    if frame.dry:
        frame.show(views.say, f"# would write {path}\n{text}")
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    path.with_name(SCHEMA).write_text(schema_text(), encoding="utf-8")
    next_steps = views.command_line("provision", path.stem)
    if to_do_first:
        next_steps = f"{to_do_first}, then {next_steps}"
    frame.show(views.say, f"Wrote {path}. Next: {next_steps}")
