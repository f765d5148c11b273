"""MkDocs hooks that make pages of the examples and the changelog, which lie outside docs/."""

import ast
import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).parents[2]


def on_files(files, config):
    def add(path, content, inclusion=InclusionLevel.INCLUDED):
        files.append(File.generated(config, path, content=content, inclusion=inclusion))

    index = "# Examples\n\nEach program is in `examples/`, and checks its own result.\n\n"
    for script in sorted((ROOT / "examples").glob("*.py")):
        source = script.read_text(encoding="utf-8")
        page = f"# {script.name}\n\n```python\n{source}```\n"
        add(f"examples/{script.stem}.md", page, InclusionLevel.NOT_IN_NAV)
        summary = ast.get_docstring(ast.parse(source)).splitlines()[0]
        index += f"- [{script.name}]({script.stem}.md): {summary}\n"
    add("examples/index.md", index)
    add("changelog.md", _changelog())
    return files


def _changelog():
    """Its links start from the repository's root, and an old entry's page may have moved."""

    def relink(match):
        text, page, anchor = match.groups()
        return f"[{text}]({page}{anchor})" if (ROOT / "docs" / page).exists() else text

    changelog = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    return re.sub(r"\[([^\]]*)\]\(docs/([^)#]*)([^)]*)\)", relink, changelog)


def on_page_markdown(markdown, **_):
    """Point the links that leave docs/ at the pages that `on_files` made."""
    markdown = re.sub(r"\.\./examples/(\w+)\.py\)", r"examples/\1.md)", markdown)
    markdown = markdown.replace("../examples)", "examples/index.md)")
    return markdown.replace("../CHANGELOG.md", "changelog.md")


def on_page_content(html, **_):
    """Drop the backslash of a pipe in a table's code, as git hosts do."""
    return re.sub(r"<td\b.*?</td>", lambda cell: cell[0].replace("\\|", "|"), html)
