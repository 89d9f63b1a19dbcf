"""Makes a reference page from a public C header.

Blank lines divide a header into entries. An entry's leading comment becomes its text, and its
declarations are shown as they stand, under a heading with the names that they declare.
"""

import html
import re

LEADING_COMMENT = re.compile(r"/\*(.*?)\*/\n?", re.DOTALL)
BOILERPLATE = re.compile(r"^#(ifndef|define MUSTER_\w+_H$|endif|include).*\n?", re.MULTILINE)
# A blank line inside a struct is followed by an indented one, and does not end the entry.
BETWEEN_ENTRIES = re.compile(r"\n\n+(?=\S)")
DECLARED_NAME = re.compile(
    r"^MUSTER_API [^(]*?(\w+)\(|^} (\w+);|^typedef [^(\n]*?(\w+);|^typedef [^(\n]*?\(?\*?(\w+)\)?\("
    r"|^#define (\w+)",
    re.MULTILINE,
)


def render_comment(comment: str) -> str:
    text = re.sub(r"^ \*( |$)", "", comment.strip(), flags=re.MULTILINE)
    return re.sub(r"([*\[\]])", r"\\\1", html.escape(text, quote=False))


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
