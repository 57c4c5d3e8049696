"""Prints, as JSON, the `url` of every item in the feeds that match each pattern. A torn feed is an error."""

import csv
import glob
import io
import json
import sqlite3
import sys
from xml.etree import ElementTree

import pyarrow
import pyarrow.parquet


def urls(path: str) -> list[str]:
    kind = path.removesuffix(".gz").removesuffix(".zst").rsplit(".", 1)[1]
    if kind == "sqlite":
        return [url for (url,) in sqlite3.connect(path).execute("SELECT url FROM items")]
    if kind == "parquet":
        return pyarrow.parquet.ParquetFile(path).read().column("url").to_pylist()
    text = pyarrow.input_stream(path, compression="detect").read().decode()
    if kind == "xml":
        return [item.findtext("url", "") for item in ElementTree.fromstring(text)]
    if kind == "csv":
        return [row["url"] for row in csv.DictReader(io.StringIO(text), strict=True)]
    items = json.loads(text) if kind == "json" else map(json.loads, text.splitlines())
    return [item["url"] for item in items]


json.dump([[url for path in glob.glob(pattern) for url in urls(path)] for pattern in sys.argv[1:]], sys.stdout)
