"""Tables on the terminal, and one-page HTML reports."""

import base64
import io
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from umilegs.errors import UserError, printable
from umilegs.files import write_atomically


def as_table(rows: Sequence[Sequence[object]]) -> Table:
    table = Table(*map(str, rows[0]))
    for row in rows[1:]:
        table.add_row(*map(printable, row))
    return table


def print_table(rows: Sequence[Sequence[object]]) -> None:
    Console(markup=False, highlight=False, emoji=False).print(as_table(rows))


def report_path(given: Path | None, about: Path) -> Path:
    report = given or Path(f"{about.stem}-check.html")
    if report.suffix.lower() not in (".html", ".htm") or not report.parent.is_dir():
        raise UserError(f"the report cannot go to {report}. Pass --report a name that ends in .html, in a folder that exists.")
    return report


def write_html(path: Path, template: str, /, **values: Any) -> None:
    import jinja2

    page = jinja2.Template(files(__package__).joinpath(template).read_text("utf-8"), autoescape=True).render(values)
    write_atomically(path, page.encode(errors="replace"))


def write_page(path: Path, figure: Any, **values: Any) -> None:
    figure.savefig(png := io.BytesIO(), format="png", metadata={"Software": None})
    write_html(path, "page.html", plots=base64.b64encode(png.getvalue()).decode(), **values)
