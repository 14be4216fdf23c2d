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


def models(session: Session) -> list[str]:
    changes = session.agent.pending("models")
    if changes and not session.dry:
        token = hub_token(session)
        session.remember()
        while wanted := session.agent.apply("models", Arguments(hf_token=token)):
            uploads.send(codec.decode(ModelSource, wanted), session.agent, session.watcher)
    return changes
