"""Has syrupy keep each snapshot in a .ptx file, and show a change as a unified diff."""

import difflib
from collections.abc import Iterator
from typing import Any

from syrupy.extensions.single_file import SingleFileSnapshotExtension, WriteMode
from syrupy.terminal import context_style, received_style, reset, snapshot_style

_STYLES = {"-": snapshot_style, "+": received_style}


def diff(old: str, new: str) -> list[str]:
    before, after = (text.rstrip("\n").split("\n") for text in (old, new))
    return list(difflib.unified_diff(before, after, lineterm="", n=2))[2:]


class PtxFile(SingleFileSnapshotExtension):
    _write_mode = WriteMode.TEXT
    file_extension = "ptx"

    def serialize(self, data: Any, **_: Any) -> str:
        if not isinstance(data, str):
            raise TypeError(
                f"ptx_snapshot compares with PTX text, as in kernel.ptx() == ptx_snapshot, "
                f"not with a {type(data).__name__}"
            )
        return data.replace("\r\n", "\n")  # as reading the file does

    def matches(self, *, serialized_data: Any, snapshot_data: Any) -> bool:
        # Editors and commit hooks add or drop the last newline.
        return bool(serialized_data.rstrip("\n") == snapshot_data.rstrip("\n"))

    def diff_lines(self, serialized_data: Any, snapshot_data: Any) -> Iterator[str]:
        if not snapshot_data:
            yield "Run pytest --snapshot-update to write it."
            return
        lines = diff(snapshot_data, serialized_data)
        removed, added = (sum(line.startswith(sign) for line in lines) for sign in "-+")
        yield f"The PTX has changed (-{removed} +{added} lines). Accept it with --snapshot-update."
        for line in lines:
            yield reset(_STYLES.get(line[0], context_style)(line))
