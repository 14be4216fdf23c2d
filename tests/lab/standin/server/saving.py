"""Saving and restoring slots, in each dialect's files and with its ways of failing."""

import contextlib
import json
import threading
from pathlib import Path

from build import FAULTS, IK
from engine import Engine, RequestError


class Saving:
    def __init__(self, engine: Engine, folder: str | None) -> None:
        self.engine = engine
        self.folder = folder

    def act(self, number: int, action: str, request: dict) -> dict:
        if self.folder is None:
            raise RequestError(404 if IK else 501, "start the server with --slot-save-path")
        name = request.get("filename", "")
        if action != "erase" and (not name or "/" in name):
            raise RequestError(400, "Invalid filename")
        with self.engine.idle_slot(number) as slot:
            actions = {"save": self._save, "restore": self._restore, "erase": self._erase}
            answer = actions[action](slot, Path(self.folder, name))
        loss = Path(f"{self.engine.model}.loses-an-answer")  # as ik_llama.cpp does on a busy machine
        if loss.exists():
            loss.unlink()
            threading.Event().wait()
        return answer

    def listed(self, _: dict) -> list[dict]:
        if not IK or self.folder is None:
            raise RequestError(404, "File Not Found")
        files = [path for path in Path(self.folder).iterdir() if path.is_file() and not path.suffix]
        return [{"filename": path.name, "prompt": "".join(json.loads(path.read_text())["prompt"])} for path in files]

    def _save(self, slot, path: Path) -> dict:
        """A file beside the model says that the disk fills half way through."""
        text = json.dumps({"prompt": slot.prompt, "held": slot.held})
        is_whole = False
        with contextlib.suppress(OSError):
            if IK:
                Path(f"{path}.tokens.json").write_text(json.dumps(slot.prompt))
            is_full = Path(f"{self.engine.model}.disk-full").exists()
            path.write_text(text[: len(text) // 2] if is_full else text)
            is_whole = not is_full
        if not is_whole and not IK:
            raise RequestError(500, "Unable to save slot")
        return {"n_saved": slot.held, "n_written": len(text) if is_whole else 0}

    def _restore(self, slot, path: Path) -> dict:
        self._erase(slot, path)
        try:
            saved = json.loads(path.read_text())
        except (OSError, ValueError):
            raise RequestError(400, "Unable to restore slot") from None
        # Another file beside the model says that it has a sliding window, and no checkpoints.
        slot.prompt = [] if Path(f"{self.engine.model}.slides").exists() else saved["prompt"]
        slot.held, slot.is_spoilt = saved["held"], FAULTS.garble_when == "restored"
        return {"n_restored": slot.held, "n_read": path.stat().st_size}

    def _erase(self, slot, _: Path) -> dict:
        erased, slot.prompt, slot.held = slot.held, [], 0
        return {"n_erased": erased}
