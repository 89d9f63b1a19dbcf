"""A MkDocs hook that adds the files outside docs/ to the site.

The manual's links are written for a reader of the repository, so some lead to the README, to an
example's source or to a public header. Each such file becomes a page, and each link is pointed at
that page. A link to a file that does not exist is left alone, so that MkDocs reports it.
"""

import posixpath
import re
from pathlib import Path

from c_reference import render_header
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[2]
PROJECT_PAGES = {
    "README.md": "project/overview.md",
    "CONTRIBUTING.md": "project/contributing.md",
    "CHANGELOG.md": "project/changes.md",
}
# Without the navigation beside it, a page has room for source code's 100 columns.
WIDE_PAGE = "---\nhide: [navigation]\n---\n"
LINK_TARGET = re.compile(r"(?<=\]\()(?![a-z]+:)[^)#]+")


def place_in_site(path: str) -> str:
    """Takes a path from the repository's root."""
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return PROJECT_PAGES.get(path, f"source/{path}.md")


def resolve(page_path: str, target: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(page_path), target))


def render(path: str) -> str:
    text = (ROOT / path).read_text()
    if path in PROJECT_PAGES:
        return text
    if "/include/muster/" in path:
        return WIDE_PAGE + render_header(f"<muster/{posixpath.basename(path)}>", text)
    return f"{WIDE_PAGE}# `{path}`\n\n````{posixpath.splitext(path)[1][1:]}\n{text}````\n"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = [*PROJECT_PAGES, *(f"docs/{file.src_uri}" for file in files.documentation_pages())]
    linked = {
        resolve(page, target)
        for page in pages
        for target in LINK_TARGET.findall((ROOT / page).read_text())
    }
    for path in sorted(linked | PROJECT_PAGES.keys()):
        if not path.startswith("docs/") and (ROOT / path).is_file():
            files.append(File.generated(config, place_in_site(path), content=render(path)))
    files.append(File.generated(config, "style.css", abs_src_path=f"{ROOT}/deploy/site/style.css"))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    place = page.file.src_uri
    if place.startswith("source/"):
        return markdown
    origins = {site: path for path, site in PROJECT_PAGES.items()}

    def redirect(target: re.Match[str]) -> str:
        path = resolve(origins.get(place, f"docs/{place}"), target[0])
        return posixpath.relpath(place_in_site(path), posixpath.dirname(place) or ".")

    return LINK_TARGET.sub(redirect, markdown)
