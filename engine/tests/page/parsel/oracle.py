"""Answers queries with parsel, on the tree that html5lib builds, without namespaces.

Reads a JSON list of jobs, each [path, [chain, ...]], where a chain is a list of queries that start
with "css " or "xpath ". Writes a line of JSON for each chain. With --time FOLDER FIELDS, it times
parsel as users run it instead, for the benchmark.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import html5lib
from lxml import etree
from parsel import Selector, SelectorList

PREFIXES = {
    "{http://www.w3.org/1999/xlink}": "xlink:",
    "{http://www.w3.org/XML/1998/namespace}": "xml:",
    "{http://www.w3.org/2000/xmlns/}xmlns": "xmlns",
    "{http://www.w3.org/2000/xmlns/}": "xmlns:",
}
PARSER = etree.HTMLParser()


def convert(source: ElementTree.Element) -> Any:
    if not isinstance(source.tag, str):
        node = etree.Comment()
    else:
        node = PARSER.makeelement(source.tag.rpartition("}")[2])
        for name, value in source.attrib.items():
            for namespace, prefix in PREFIXES.items():
                name = name.replace(namespace, prefix)
            node.set(name, value)
        node.extend(convert(child) for child in source)
    node.text, node.tail = source.text or None, source.tail or None
    return node


def load(path: Path) -> Selector:
    text = path.read_bytes().decode("utf-8-sig")
    if path.suffix != ".html":
        return Selector(text=text, type="xml", namespaces={"s": "http://www.sitemaps.org/schemas/sitemap/0.9"})
    builder = html5lib.getTreeBuilder("etree", fullTree=True)
    document = html5lib.HTMLParser(builder, namespaceHTMLElements=False).parse(text)
    top = [convert(node) for node in document if node.tag != "<!DOCTYPE>"]
    at = [node.tag for node in top].index("html")
    for comment in top[:at]:
        top[at].addprevious(comment)
    for comment in reversed(top[at + 1 :]):
        top[at].addnext(comment)
    return Selector(root=top[at], type="html")


def describe(match: Selector) -> Any:
    """An element by its name, attributes and amount of text; anything else as get() gives it."""
    if isinstance(match.root, tuple):
        return match.root[1]
    if match.type == "html" and isinstance(getattr(match.root, "tag", None), str):
        return [match.root.tag, sorted(match.attrib.items()), len(match.root.xpath("string()"))]
    return match.get()


def answer(page: Selector, chain: list[str]) -> list[Any]:
    found = SelectorList([page])
    for query in chain:
        language, _, expression = query.partition(" ")
        found = found.css(expression) if language == "css" else found.xpath(expression)
    return [describe(match) for match in found]


def benchmark(folder: Path, table: Path) -> None:
    fields = [line.split("\t") for line in table.read_text().splitlines()]
    pages = [path.read_bytes() for path in folder.glob("*.html")]
    rounds = []
    for _ in range(9):
        start, values = time.thread_time(), 0
        for body in pages:
            page = Selector(body=body, type="html")
            for amount, _, expression in fields:
                found = page.xpath(expression)
                values += len(found.getall()) if amount == "all" else found.get() is not None
        rounds.append(time.thread_time() - start)
    print(f"{'parsel':10}{min(rounds) * 1e6 / len(pages):10.1f} µs a page{values:10} values")


def main() -> None:
    if sys.argv[1:2] == ["--time"]:
        benchmark(Path(sys.argv[2]), Path(sys.argv[3]))
        return
    for path, chains in json.load(sys.stdin):
        page = load(Path(path))
        for chain in chains:
            try:
                print(json.dumps(answer(page, chain)))
            except Exception as error:
                print(json.dumps([f"error: {error}"]))


if __name__ == "__main__":
    main()
