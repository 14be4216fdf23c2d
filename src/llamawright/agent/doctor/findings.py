"""What `doctor` reports."""

from dataclasses import dataclass, field
from typing import Literal

Severity = Literal["high", "medium", "low"]
WORST_FIRST: tuple[Severity, ...] = ("high", "medium", "low")


@dataclass(frozen=True)
class Finding:
    id: str
    severity: Severity
    cause: str
    evidence: str
    fix: str
    server: str | None = None  # None for the machine itself


@dataclass
class Diagnosis:
    servers: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)

    def sort(self) -> None:
        self.findings.sort(key=lambda finding: WORST_FIRST.index(finding.severity))
