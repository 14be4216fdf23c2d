"""Templates: the user's own before the shipped ones, with mistakes traced to their line."""

import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from llamawright.agent.errors import BadInput
from llamawright.config import folders

if TYPE_CHECKING:  # slow to import, and most commands render nothing
    import jinja2


def environment(autoescape: bool = False, **filters: Callable[..., Any]) -> "jinja2.Environment":
    import jinja2

    made = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folders.search_path("templates")),
        undefined=jinja2.StrictUndefined,
        autoescape=autoescape,
        keep_trailing_newline=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.filters.update(filters)
    return made


def render(templates: "jinja2.Environment", name: str, /, **values: Any) -> str:
    import jinja2

    try:
        return templates.get_template(name).render(**values)
    except jinja2.TemplateError as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.endswith(".j2")]
        place = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else name
        raise BadInput(f"{place}: {error.message}.", "Correct the template.") from None
