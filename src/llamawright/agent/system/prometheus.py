"""Prometheus's text format."""

from typing import NamedTuple


class Sample(NamedTuple):
    metric: str
    labels: dict[str, str]
    value: float


def lines_of(host_name: str, meanings: dict[str, str], samples: list[Sample]) -> str:
    lines = []
    for metric, meaning in meanings.items():
        kind = "counter" if metric.endswith("_total") else "gauge"
        lines.append(f"# HELP llamawright_{metric} {meaning}")
        lines.append(f"# TYPE llamawright_{metric} {kind}")
        lines += [_line(host_name, sample) for sample in samples if sample.metric == metric]
    return "\n".join(lines) + "\n"


def _line(host_name: str, sample: Sample) -> str:
    labels = {"host": host_name} | sample.labels
    pairs = ",".join(f'{key}="{_escaped(text)}"' for key, text in labels.items())
    return f"llamawright_{sample.metric}{{{pairs}}} {sample.value}"


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
