"""The host file's settings, as the agent knows them."""

from .engine_spec import Backend, EngineName, EngineSource, EngineSpec
from .host_spec import Scope, Spec, SupervisorName
from .model_spec import ROLES, SEPARATE_HEADS, FilePart, ModelSource, Role
from .server_spec import DRAFTING, SAMPLING, CacheType, Kind, ServerSpec, Speculation, WorkloadSpec
from .upkeep_spec import CheckName, GateSpec, RebuildSpec, UserCheck

__all__ = [
    "DRAFTING",
    "ROLES",
    "SAMPLING",
    "SEPARATE_HEADS",
    "Backend",
    "CacheType",
    "CheckName",
    "EngineName",
    "EngineSource",
    "EngineSpec",
    "FilePart",
    "GateSpec",
    "Kind",
    "ModelSource",
    "RebuildSpec",
    "Role",
    "Scope",
    "ServerSpec",
    "Spec",
    "Speculation",
    "SupervisorName",
    "UserCheck",
    "WorkloadSpec",
]
