"""`kaio.report`: a page with a kernel's source beside its PTX, its figures and its profile."""

import html
import os
from pathlib import Path

import attrs

from kaio._errors import ArgumentError
from kaio.emit import emit_ptx
from kaio.tools._code import Code, as_module, find_kernel
from kaio.tools._page import Subject, render
from kaio.tools._profile import Profile
from kaio.tools._sources import definition_at
from kaio.tools._stats import stats

_FRAME_HEIGHT = 720


class Report:
    """An HTML page about a kernel, made by `kaio.report`. A notebook shows it inline.

    Attributes:
        name: The kernel's name.
        html: The whole page, which needs no other file and no network.
    """

    def __init__(self, name: str, page: str) -> None:
        self.name = name
        self.html = page

    def __repr__(self) -> str:
        return f"<Report of {self.name}; write it to a file with .save(path)>"

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and script apart from the notebook's.
        return (
            f'<iframe sandbox="allow-scripts" title="{html.escape(self.name)}" '
            f'style="width: 100%; height: {_FRAME_HEIGHT}px; border: 0" '
            f'srcdoc="{html.escape(self.html)}"></iframe>'
        )

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the page to a file.

        Args:
            path: The file, which is replaced if it exists.

        Returns:
            The file's path.

        Raises:
            OSError: If the file can't be written.
        """
        Path(path).write_text(self.html, encoding="utf-8", errors="backslashreplace")
        return Path(path)


def report(
    subject: Code | Profile,
    target: str | None = None,
    *,
    name: str | None = None,
    small: bool = False,
) -> Report:
    """Make an HTML page with a kernel's source beside its PTX, statistics and machine code.

    Under each line that has fragments, it shows their layouts, conversions, products and pipelines.

    Args:
        subject: A `Profile`, whose counts the page then shows too, or any code that `kaio.stats`
            takes.
        target: The target, as for `kaio.stats`.
        name: Which kernel, if the code has several.
        small: For a Python kernel, show the variant for small launches, as in `Kernel.ptx`.

    Returns:
        The page.

    Raises:
        ArgumentError: If `subject` is none of those kinds, or is a profile and `target` or `name`
            is given.
        KaioError: For any reason that `kaio.stats` gives.
    """
    if isinstance(subject, Profile):
        if target is not None or name is not None:
            raise ArgumentError(
                "a profile has its own kernel and target: to change the target, profile a launcher "
                'with device="sim:sm_80"'
            )
        launch = {"block": subject.block, "shared_bytes": subject._dynamic_shared}
        figures = stats(subject.ptx, name=subject._entry, **launch)  # type: ignore[arg-type]
        figures = attrs.evolve(figures, fragments=subject._fragments)
        shown = Subject(subject.name, subject.ptx, subject._definition, figures, subject)
    else:
        module = as_module(subject, target, small)
        kernel = find_kernel(module, name)
        ptx = (
            subject if isinstance(subject, str) and not target else emit_ptx(module, line_info=True)
        )
        loc = kernel.loc if kernel.interface else None
        figures = stats(module, name=kernel.name)
        shown = Subject(figures.name, ptx, loc and definition_at(loc.file, loc.line), figures, None)
    return Report(shown.name, render(shown))
