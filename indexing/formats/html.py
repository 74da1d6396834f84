"""The text of a web page, without its scripts and navigation."""

import re
from collections.abc import Iterator

from selectolax.lexbor import LexborHTMLParser, LexborNode
from w3lib.encoding import html_body_declared_encoding, html_to_unicode

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.formats.composing import Composer, Extracted, given_title
from lateshard.indexing.formats.outline import Role

_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_OTHER_BLOCKS = """
address article aside blockquote body caption center dd details dialog div dl dt fieldset figcaption figure footer form
header hgroup hr legend li main menu ol p pre section summary table tbody td tfoot th thead tr ul
"""
_BLOCKS = frozenset([*_HEADINGS, *_OTHER_BLOCKS.split()])
_NEVER_INNERMOST = {"body", "dl", "hgroup", "menu", "ol", "table", "tbody", "tfoot", "thead", "tr", "ul"}
_UNSHOWN = (
    "script, style, noscript, template, svg, iframe, object, select, rt, rp, annotation, "
    "[hidden]:not([hidden=until-found]), a.headerlink, a.hash-link, a.header-anchor"
)
_NAVIGATION = (
    "nav, [role=navigation], [role=search], "
    ".navheader, .navfooter, .navbar, .breadcrumb, .breadcrumbs, .skip-link"
)
_FRAMES = "header, footer, [role=banner], [role=contentinfo], div#header, div#footer, div.footer"
_SIDES = "aside, [role=complementary], :is(div, ul):is(#nav, #menu, #sidebar, .nav, .menu, .sidebar)"
"""On a page that does not mark its main part, these may be navigation too."""
_SITE_NAME = "body > header h1, [role=banner] h1, #header h1"
_SELF_CLOSED = re.compile(r"<(script|style|title|textarea|iframe)\b([^<>]*)/>")
"""As in XHTML. A parser of HTML would take the rest of the page to lie within one."""
_WIDEST_SPAN = 50
_BREAK = "\u2028"
"""Stands for `<br>` while white space is collapsed."""


def read_html(page: bytes, encoding: str | None) -> Extracted:
    """`encoding` is for a page that declares none."""
    declared = html_body_declared_encoding(page) or encoding or "utf-8"
    _, markup = html_to_unicode(f"text/html; charset={declared}", page)
    if "\ufffd" in markup and not _has_replacement(page):
        raise InputError(
            "it is not in the encoding that it declares, or in UTF-8; declare it, or add --encoding"
        )
    tree, composer = LexborHTMLParser(_SELF_CLOSED.sub(r"<\1\2></\1>", markup)), Composer()
    stated = given_title(node.text()) if (node := tree.css_first("head title")) else ""
    mains = tree.css("main, [role=main]")
    has_site_name = not mains and tree.css_first(_SITE_NAME) is not None
    nested = (
        {node.mem_id for node in tree.css(":is(main, [role=main]) :is(main, [role=main])")}
        if mains[1:]
        else ()
    )
    for root in [each for each in mains if each.mem_id not in nested] or filter(None, [tree.body]):
        _clean(root, is_main=bool(mains))
        _Walk(root, composer).run()
    # A page's own heading is its title without the name of the site.
    first = composer.first_heading()
    is_own = first and (not stated or (_is_shortened(first, stated) and not has_site_name))
    return composer.finish(first if is_own else stated)


def _has_replacement(page: bytes) -> bool:
    """Whether the page itself holds the character that stands for bytes which cannot be decoded."""
    return "\ufffd".encode() in page


def _is_shortened(heading: str, title: str) -> bool:
    return title.startswith(heading) and title[len(heading) :].lstrip()[:1] in "|-–—·•｜»"


def _clean(root: LexborNode, is_main: bool) -> None:
    _remove([node for node in root.css(_UNSHOWN) if node.mem_id != root.mem_id])
    spare = root.css(_NAVIGATION)
    if not is_main:
        within = {node.mem_id for node in root.css(f":is(article, section, blockquote) :is({_FRAMES})")}
        frames = (node for node in root.css(_FRAMES) if node.mem_id not in within)
        spare += [node for node in frames if not node.css_first("h2, h3") or _is_links(node)]
        spare += filter(_is_links, root.css(_SIDES))
    # Such a class may also be on an element that wraps the whole page.
    _remove(
        [
            node
            for node in spare
            if node.mem_id != root.mem_id and (node.tag == "nav" or not node.css_first("h1, article"))
        ]
    )
    for node in root.css("br, sup, pre div"):
        if node.tag == "br":
            node.replace_with(_BREAK)
        elif node.tag == "div" and not node.text().endswith("\n"):
            node.insert_after(_BREAK)
        elif node.tag == "sup" and node.text().lstrip("-−").isdigit():
            node.insert_before("^")


def _is_links(node: LexborNode) -> bool:
    linked = sum(len(_collapsed(link.text())) for link in node.css("a"))
    return 2 * linked >= len(_collapsed(node.text()))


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
        for node in root.css(", ".join(_BLOCKS - _NEVER_INNERMOST)):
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
            if node and tag not in _BLOCKS and (tag == "-text" or node.mem_id not in self._containers):
                text = "" if tag == "-comment" else node.text()
                if inline or text.strip():
                    inline.append(text)
                elif not text and not self._anchor and tag not in ("-text", "-comment"):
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
            composer.table(self._rows(node))
        elif tag == "dt":
            composer.block(Role.LEAD, self._text(node), node.id or "")
        else:
            inner = node.css_first("[id], a[name]")
            anchor = node.id or (_anchor_of(inner) if inner else self._anchor)
            if name := self._text(node):
                composer.heading(int(tag[1]), name, anchor)

    def _rows(self, table: LexborNode) -> Iterator[list[str]]:
        """A cell that spans others leaves them empty, so that each value stays under its header."""
        covered: dict[int, int] = {}
        """For some columns, the last row that a cell from above reaches."""
        for number, row in enumerate(table.css("tr")):
            cells: list[str] = []
            for cell in (cell for cell in row.iter() if cell.tag in ("td", "th")):
                while covered.get(len(cells), -1) >= number:
                    cells.append("")
                attributes = cell.attributes
                for column in range(_span(attributes.get("colspan"))):
                    covered[len(cells)] = number + _span(attributes.get("rowspan")) - 1
                    cells.append("" if column else self._text(cell))
            yield cells

    def _text(self, node: LexborNode) -> str:
        if node.mem_id not in self._containers:
            return _collapsed(node.text())
        return " ".join(map(str, self._pieces(node, in_cell=True)))


def _span(stated: str | None) -> int:
    return min(max(int(stated[:4]), 1), _WIDEST_SPAN) if stated and stated.isdecimal() else 1


def _anchor_of(node: LexborNode) -> str:
    return node.id or (node.tag == "a" and node.attributes.get("name")) or ""


def _is_grid(table: LexborNode) -> bool:
    """Old pages use tables to lay out their whole text."""
    return all(node.mem_id == table.mem_id for node in table.css(", ".join([*_HEADINGS, "table"]))) and bool(
        table.css_first("tr + tr, thead, td + td")
    )
