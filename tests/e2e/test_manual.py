"""The manual's links."""

import re
from pathlib import Path
from urllib.parse import unquote

from harness import CHECKOUT

PAGES = [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/**/*.md")]


def prose(page: Path) -> str:
    return re.sub(r"(?ms)^ *```.*?^ *```$", "", page.read_text())


def anchors(page: Path) -> set[str]:
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page: Path) -> list[tuple[Path, str]]:
    """The file and anchor of each link that stays inside the project."""
    found = re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [((page.parent / unquote(file)).resolve() if file else page, anchor) for file, anchor in found]


def test_every_relative_link_and_anchor_resolves():
    found = [(page, file, anchor) for page in PAGES for file, anchor in links(page)]
    broken = [
        f"{page.relative_to(CHECKOUT)}: {file.name}#{anchor}"
        for page, file, anchor in found
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert found and not broken


def test_the_readme_leads_to_every_page():
    linked = {file for file, _ in links(CHECKOUT / "README.md")}
    unlisted = [page.name for page in PAGES if not {page, page.parent} & linked]
    assert unlisted == ["README.md"]
