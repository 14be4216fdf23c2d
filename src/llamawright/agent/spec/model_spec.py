"""Where the files that a server loads come from."""

from dataclasses import dataclass, replace
from typing import ClassVar, Literal

from .settings import SHA256, setting

SEPARATE_HEADS = ("dspark", "dflash", "eagle3")  # trained for one model, and never inside its file
Role = Literal["model", "draft", "mmproj", "adapter"]
ROLES: tuple[Role, ...] = ("model", "draft", "mmproj", "adapter")


@dataclass(frozen=True)
class FilePart:
    name: str
    size: int
    sha256: str


@dataclass(frozen=True, kw_only=True)
class ModelSource:
    SHORTHAND: ClassVar[str] = "source"

    source: str = setting(
        "A path on the host, `upload:PATH`, a URL, `hf:OWNER/REPO:QUANT` or `hf:OWNER/REPO/FILE`."
    )
    sha256: tuple[str, ...] = setting(
        "The file's checksum, or one for each part of a split model.",
        (),
        pattern=SHA256,
        example="64 hex digits",
    )
    revision: str = setting("The Hugging Face branch, tag or commit.", "main")
    quantise: str | None = setting(
        "Have the host make this quantisation from the source, with an importance matrix.",
        None,
        pattern=r"[A-Za-z]\w{1,15}",
        example="IQ4_XS",
    )
    keep_as: str | None = setting(
        "For a path: link or copy the file into the host's own store under this name, so that the "
        "original may be deleted. It needs `sha256`, unless the file is one of Ollama's blobs.",
        None,
        pattern=r"\w[\w.+-]{0,200}\.gguf",
        example="smollm2-135m.gguf",
    )
    upload_parts: tuple[FilePart, ...] = ()  # filled in by the controller, which has the files
    projector: bool = False  # it is a repository's vision projector that is meant
    draft: bool = False  # or its draft model, if it has one
    head: str | None = None  # and of that, which of `SEPARATE_HEADS`

    def in_role(self, role: Role, speculation: str | None = None) -> "ModelSource":
        """Say which of a repository's files is meant."""
        leaves_a_choice = self.source.startswith("hf:") and self.source.count("/") == 1
        draft = role == "draft" and leaves_a_choice
        head = speculation if draft and speculation in SEPARATE_HEADS else None
        return replace(self, projector=role == "mmproj", draft=draft, head=head)
