"""Years of daily runs, for the history and the report."""

import random
import time
from pathlib import Path

from llamawright.agent.measure.ratios import Ratio
from llamawright.agent.store import codec
from llamawright.agent.store.history import Outcome, Run


def write_history(path: Path, days: int, model: str = "model.gguf") -> None:
    dice, speeds, generation, lines = random.Random(days), {"prompt": 50.0, "generation": 11.0}, 0, []
    for day in range(days):
        slow = day and dice.random() < 0.04
        ratios = {phase: 0.7 if slow else dice.gauss(1 + 0.4 / days, 0.002) for phase in speeds}
        tried = {phase: speed * ratios[phase] for phase, speed in speeds.items()}
        if not slow:
            speeds, generation = tried, generation + 1
        outcome = Outcome(
            "chat",
            "rejected" if slow else "promoted",
            "The build got slower." if slow else "",
            commit=dice.randbytes(20).hex(),
            generation=str(generation),
            build=f"llama.cpp b{generation}",
            model=model,
            speeds=tried,
            ratios={phase: Ratio(each, each - 0.02, each + 0.02, 10) for phase, each in ratios.items()},
        )
        lines.append(
            codec.dumps(Run("rebuild", ["the schedule (daily)"], time.time() - (days - day) * 86400, [outcome]))
        )
    path.write_text("\n".join(lines) + "\n")
