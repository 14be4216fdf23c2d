"""Getting the models, which may take a token and uploads from the controller."""

import os

from llamawright.agent.operations.changes import GetModels
from llamawright.agent.operations.operation import texts_of
from llamawright.agent.operations.queries import CheckFit
from llamawright.remote import uploads
from llamawright.steps.session import Session


def hub_token(session: Session) -> str | None:
    if session.host.hf_token:
        return session.host.hf_token.reveal("Hugging Face token")
    return os.environ.get("HF_TOKEN", "").strip() or None


def fit(session: Session) -> list[str]:
    has_models_to_get = bool(session.agent.pending(GetModels()))
    token = hub_token(session) if has_models_to_get else None
    session.agent.ask(CheckFit(session.force, token))
    return []


def models(session: Session) -> list[str]:
    planned = session.agent.pending(GetModels())
    if planned and not session.dry:
        # A rebuild goes on to a newer commit, which may have the architecture that this one lacks.
        force = session.force or not session.provisioning
        get_models = GetModels(force, hub_token(session))
        session.remember()
        while to_upload := session.agent.apply(get_models):
            uploads.send(to_upload, session.agent, session.watcher)
    return texts_of(planned)
