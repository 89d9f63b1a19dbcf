"""Makes a reference page from a public C header.

Blank lines divide a header into entries. An entry's leading comment becomes its text, and its
declarations are shown as they stand, under a heading with the names that they declare.
"""

import html
import re
import textwrap

LEADING_COMMENT = re.compile(r"/\*(.*?)\*/\n?", re.DOTALL)
BOILERPLATE = re.compile(r"^#(ifndef|define MUSTER_\w+_H$|endif|include).*\n?", re.MULTILINE)
# A blank line inside a struct is followed by an indented one, and does not end the entry.
BETWEEN_ENTRIES = re.compile(r"\n\n+(?=\S)")
# Indented lines in a comment are an example or a table, whose layout must be kept.
INDENTED_LINES = re.compile(r"((?:^  .*\n?)+)", re.MULTILINE)
DECLARED_NAME = re.compile(
    r"^MUSTER_API [^(]*?(\w+)\(|^} (\w+);|^typedef [^(\n]*?(\w+);|^typedef [^(\n]*?\(?\*?(\w+)\)?\("
    r"|^#define (\w+)",
    re.MULTILINE,
)


def render_prose(text: str) -> str:
    return re.sub(r"([*\[\]])", r"\\\1", html.escape(text.strip(), quote=False))


def render_comment(comment: str) -> str:
    text = re.sub(r"^ \*( |$)", "", comment.strip(), flags=re.MULTILINE)
    parts = [
        f"```text\n{textwrap.dedent(part).rstrip()}\n```" if index % 2 else render_prose(part)
        for index, part in enumerate(INDENTED_LINES.split(text))
    ]
    return "\n\n".join(part for part in parts if part)


def render_entry(entry: str) -> str:
    comment = LEADING_COMMENT.match(entry)
    code = entry[comment.end() if comment else 0 :].strip()
    names = [f"`{''.join(groups)}`" for groups in DECLARED_NAME.findall(code)]
    parts = [
        f"## {', '.join(names) or 'Constants'}" if code else "",
        f"```c\n{code}\n```" if code else "",
        render_comment(comment[1]) if comment else "",
    ]
    return "\n\n".join(part for part in parts if part)


def render_header(title: str, source: str) -> str:
    entries = BETWEEN_ENTRIES.split(BOILERPLATE.sub("\n", source).strip())
    return "\n\n".join([f"# `{title}`", *map(render_entry, entries)]) + "\n"
