"""How a host-file setting is declared: once, as a dataclass field that carries its own rules."""

from dataclasses import MISSING, Field, dataclass, field
from typing import Any, Literal

Unit = Literal["size", "count", "duration"]
SHA256 = r"[0-9A-Fa-f]{64}"


@dataclass(frozen=True)
class Rules:
    help: str
    unit: Unit | None = None  # sizes are kept in MiB, durations in seconds
    minimum: float | None = None
    maximum: float | None = None
    pattern: str | None = None
    example: str | None = None
    private: bool = False  # its value is never shown


def setting(
    help: str,
    default: Any = MISSING,
    *,
    factory: Any = MISSING,
    unit: Unit | None = None,
    minimum: float | None = None,
    maximum: float | None = None,
    pattern: str | None = None,
    example: str | None = None,
    private: bool = False,
) -> Any:
    metadata = {"rules": Rules(help, unit, minimum, maximum, pattern, example, private)}
    if factory is not MISSING:
        return field(default_factory=factory, metadata=metadata)
    return field(default=default, metadata=metadata)


def rules_of(declared: Field[Any]) -> Rules:
    rules: Rules = declared.metadata["rules"]
    return rules
