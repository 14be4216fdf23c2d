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

    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folders.search_path("templates")),
        undefined=jinja2.StrictUndefined,
        autoescape=autoescape,
        keep_trailing_newline=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(filters)
    return templates


def render(templates: "jinja2.Environment", name: str, /, **values: Any) -> str:
    import jinja2

    try:
        return templates.get_template(name).render(**values)
    except jinja2.TemplateError as error:
        place = _template_line_of(error) or name
        raise BadInput(f"{place}: {error.message}.", "Correct the template.") from None


def _template_line_of(error: Exception) -> str | None:
    """The innermost template in the error's traceback, as `file:line`."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.filename.endswith(".j2"):
            return f"{frame.filename}:{frame.lineno}"
    return None
