"""Getting the models, which may take a token and uploads from the controller."""

import os

from llamawright.agent import codec
from llamawright.agent.request import Arguments
from llamawright.agent.spec import ModelSource
from llamawright.remote import uploads
from llamawright.steps.session import Session


def hub_token(session: Session) -> str | None:
    secret = session.host.hf_token
    return secret.reveal("Hugging Face token") if secret else os.environ.get("HF_TOKEN", "").strip() or None


def fit(session: Session) -> list[str]:
    token = hub_token(session) if session.agent.pending("models") else None
    session.agent.ask("fit", type(None), Arguments(hf_token=token, force=session.force))
    return []


def models(session: Session) -> list[str]:
    changes = session.agent.pending("models")
    if changes and not session.dry:
        # A rebuild goes on to a newer commit, which may have the architecture that this one lacks.
        arguments = Arguments(hf_token=hub_token(session), force=session.force or not session.provisioning)
        session.remember()
        while wanted := session.agent.apply("models", arguments):
            uploads.send(codec.decode(ModelSource, wanted), session.agent, session.watcher)
    return changes
