"""Renders Jinja2 templates with automatic HTML escaping."""

from pathlib import Path

TEMPLATE_DIRECTORY = Path(__file__).parent / "templates"


def render_template(path: Path, **context: object) -> str:
    """Render the template at `path` with the variables in `context`, escaping every value.

    The template can extend or import those in `TEMPLATE_DIRECTORY`. An undefined variable raises an error.
    """
    import jinja2  # Imported here so that commands that write no report do not load it.

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([path.parent, TEMPLATE_DIRECTORY]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(path.name).render(context)
