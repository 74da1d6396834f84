"""The text of a web page, without its scripts and navigation."""

from collections.abc import Iterator

from selectolax.lexbor import LexborHTMLParser, LexborNode

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.formats.composing import Composer, Extracted, given_title
from lateshard.indexing.formats.outline import Role

_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_OTHER_BLOCKS = """
address article aside blockquote body caption center dd details dialog div dl dt fieldset figcaption figure footer form
header hgroup hr legend li main menu ol p pre section summary table tbody td tfoot th thead tr ul
"""
_BLOCKS = frozenset([*_HEADINGS, *_OTHER_BLOCKS.split()])
_UNSHOWN = (
    "script, style, noscript, template, svg, iframe, object, select, rt, rp, annotation, "
    "[hidden]:not([hidden=until-found]), a.headerlink, a.hash-link, a.header-anchor"
)
_NAVIGATION = (
    "nav, [role=navigation], [role=search], "
    ".navheader, .navfooter, .navbar, .breadcrumb, .breadcrumbs, .skip-link"
)
_AROUND_CONTENT = (
    "header, footer, aside, [role=banner], [role=contentinfo], [role=complementary], "
    "#header, #footer, #nav, #menu, #sidebar, .footer, .nav, .menu, .sidebar"
)
_BREAK = "\u2028"
"""Stands for `<br>` while white space is collapsed."""


def read_html(page: bytes, encoding: str | None) -> Extracted:
    """Unless one is named, the encoding is that which the page declares, or else UTF-8."""
    tree = LexborHTMLParser(page.decode(encoding) if encoding else page, encoding=True)
    stated = given_title(node.text()) if (node := tree.css_first("head title")) else ""
    composer = Composer()
    if tree.body:
        _Walk(_content(tree.body), composer).run()
    # A page's own heading is its title without the name of the site.
    first = composer.first_heading()
    extracted = composer.finish(first if first and (not stated or _is_shortened(first, stated)) else stated)
    if not encoding and "\ufffd" in extracted.title + extracted.text and not _has_replacement(page):
        raise InputError(
            "it is not in the encoding that it declares, or in UTF-8; name its own with --encoding"
        )
    return extracted


def _has_replacement(page: bytes) -> bool:
    return any(mark in page.lower() for mark in ("\ufffd".encode(), b"&#xfffd", b"&#65533"))


def _is_shortened(heading: str, title: str) -> bool:
    return title.startswith(heading) and title[len(heading) :].lstrip()[:1] in "|-–—·•｜»"


def _content(body: LexborNode) -> LexborNode:
    _remove(body.css(_UNSHOWN))
    marked = body.css("main, [role=main]")
    root = marked[0] if marked else body
    spare = root.css(_NAVIGATION)
    if not marked:
        within = {node.mem_id for node in body.css(f":is(article, section) :is({_AROUND_CONTENT})")}
        spare += [node for node in body.css(_AROUND_CONTENT) if node.mem_id not in within]
    # Such a class may also be on an element that wraps the whole page.
    _remove(
        [node for node in spare if node != root and (node.tag == "nav" or not node.css_first("h1, article"))]
    )
    for node in root.css("br"):
        node.replace_with(_BREAK)
    return root


def _remove(nodes: list[LexborNode]) -> None:
    for node in nodes:
        node.decompose(recursive=False)


def _collapsed(text: str) -> str:
    if _BREAK not in text:
        return " ".join(text.split())
    return "\n".join(" ".join(line.split()) for line in text.split(_BREAK)).strip()


class _Walk:
    """Only elements with blocks in them are entered. The library gives the text of any other in one call."""

    def __init__(self, root: LexborNode, composer: Composer) -> None:
        self._root, self._composer = root, composer
        self._containers = {root.mem_id}
        self._anchor = ""
        """The id of an element that has begun since the last text."""
        for node in root.css(", ".join(_BLOCKS)):
            parent = node.parent
            while parent and parent.mem_id not in self._containers:
                self._containers.add(parent.mem_id)
                parent = parent.parent

    def run(self) -> None:
        for piece in self._pieces(self._root, in_cell=False):
            if isinstance(piece, str):
                self._composer.paragraph(piece)
            else:
                self._add(piece)
            self._anchor = ""

    def _pieces(self, root: LexborNode, in_cell: bool) -> Iterator[str | LexborNode]:
        """Paragraphs, and the elements that are something more. A page may be nested too deeply for recursion."""
        levels = [root.iter(include_text=True)]
        inline: list[str] = []
        while levels:
            node = next(levels[-1], None)
            tag = node.tag if node else None
            if node and tag not in _BLOCKS and node.mem_id not in self._containers:
                if tag != "-comment":
                    inline.append(node.text())
                    if tag != "-text" and not inline[-1] and not self._anchor:
                        self._anchor = _anchor_of(node)
                continue
            if inline and (text := _collapsed("".join(inline))):
                yield text
            inline.clear()
            if node is None:
                levels.pop()
            elif not in_cell and (tag in (*_HEADINGS, "pre", "dt") or (tag == "table" and _is_grid(node))):
                yield node
            elif node.mem_id in self._containers:
                self._anchor = node.id or self._anchor
                levels.append(node.iter(include_text=True))
            elif text := _collapsed(node.text()):
                yield text

    def _add(self, node: LexborNode) -> None:
        composer, tag = self._composer, node.tag or ""
        if tag == "pre":
            composer.block(Role.LINES, node.text().replace(_BREAK, "\n").strip("\n"))
        elif tag == "table":
            for caption in node.css("caption"):
                composer.block(Role.LEAD, self._text(caption))
            composer.table(
                [self._text(cell) for cell in row.iter() if cell.tag in ("td", "th")]
                for row in node.css("tr")
            )
        elif tag == "dt":
            composer.block(Role.LEAD, self._text(node), node.id or "")
        else:
            inner = node.css_first("[id], a[name]")
            anchor = node.id or (_anchor_of(inner) if inner else self._anchor)
            if name := self._text(node):
                composer.heading(int(tag[1]), name, anchor)

    def _text(self, node: LexborNode) -> str:
        if node.mem_id not in self._containers:
            return _collapsed(node.text())
        return " ".join(map(str, self._pieces(node, in_cell=True)))


def _anchor_of(node: LexborNode) -> str:
    return node.id or (node.tag == "a" and node.attributes.get("name")) or ""


def _is_grid(table: LexborNode) -> bool:
    """Old pages use tables to lay out their whole text."""
    return all(node == table for node in table.css(", ".join([*_HEADINGS, "table"]))) and bool(
        table.css_first("tr + tr, thead, td + td")
    )
