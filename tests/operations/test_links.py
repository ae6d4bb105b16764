"""Holds the links and the source paths of the README, CONTRIBUTING.md and the manual to the repository."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *MANUAL]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
SOURCE_ROOTS = [ROOT, ROOT / "gql_server", ROOT / "web/console/src"]
NOT_IN_THE_REPOSITORY = {"migrations/NNNN_name.sql", "src/App.tsx", "postgres/"}


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page)))
    return [target for target in targets if "://" not in target]


def anchors(page):
    """The ids that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def is_source_path(text):
    """Tells a path from other names with a slash, such as `tickets/close_ticket`."""
    folder = text.split("/")[0]
    return text.endswith((".py", ".ts", ".tsx", "/")) or (ROOT / folder).is_dir()


@each_page
def test_every_link_leads_somewhere(page):
    def is_whole(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(page) if not is_whole(link)] == []


@each_page
def test_every_source_path_exists(page):
    # A link's text may abbreviate its target, which the test above follows.
    unlinked = re.sub(r"\[`[^`]*`\]\([^)]*\)", "", prose(page))
    paths = set(filter(is_source_path, re.findall(r"`([\w-]+/[\w./-]*)`", unlinked))) - NOT_IN_THE_REPOSITORY
    # A page about an example names files within it.
    roots = [*SOURCE_ROOTS, *(page.parent / link for link in links(page) if link.startswith("../examples/"))]
    assert sorted(path for path in paths if not any((root / path).exists() for root in roots)) == []


def test_the_readme_lists_every_page():
    listed = (ROOT / "README.md").read_text().split("\n## Manual\n")[1]
    assert [page.name for page in MANUAL if f"(docs/{page.name})" not in listed] == []
