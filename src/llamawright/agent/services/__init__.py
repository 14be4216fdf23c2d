"""Keeping servers running, with systemd or without it."""

import os
from pathlib import Path

from ..spec import Scope, SupervisorName
from ..spec.request import Setup
from ..store.layout import Layout
from .background import Background
from .supervisor import Supervisor
from .systemd import Systemd

__all__ = ["Supervisor", "supervisor_named", "usual_supervisor"]


def usual_supervisor(scope: Scope) -> SupervisorName:
    if scope == "system":
        manager = Path("/run/systemd/system")
    else:
        manager = Path(f"/run/user/{os.geteuid()}/systemd/private")
    return "systemd" if manager.exists() else "background"


def supervisor_named(name: SupervisorName, layout: Layout, setup: Setup) -> Supervisor:
    return Systemd(layout, setup) if name == "systemd" else Background(layout, setup)
