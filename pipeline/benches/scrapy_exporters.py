"""Items a CPU-second of Scrapy's exporters, on the items of throughput.rs."""

import gzip
import io
import tempfile
import time

from scrapy import exporters

COUNT = 100_000


def product(n: int) -> dict[str, object]:
    return {
        "id": n,
        "url": f"https://shop.example/product/{n * 7919}",
        "title": f"Oak table, model {n * 31}",
        "price": n / 4,
        "in_stock": n % 3 != 0,
        "tags": ["home", "wood"],
    }


def rate(exporter_class: type[exporters.BaseItemExporter], compress: bool) -> float:
    items = [product(n % 10_000) | {"id": n} for n in range(COUNT)]
    with tempfile.TemporaryFile() as file:
        start = time.process_time()
        out: io.BufferedIOBase = gzip.GzipFile(fileobj=file, mode="wb", compresslevel=6) if compress else file
        exporter = exporter_class(out, encoding="utf-8")
        exporter.start_exporting()
        for item in items:
            exporter.export_item(item)
        exporter.finish_exporting()
        out.close()
        return COUNT / (time.process_time() - start)


if __name__ == "__main__":
    for name, exporter_class in {
        "jsonl": exporters.JsonLinesItemExporter,
        "jsonl.gz": exporters.JsonLinesItemExporter,
        "json": exporters.JsonItemExporter,
        "csv": exporters.CsvItemExporter,
        "xml": exporters.XmlItemExporter,
    }.items():
        best = max(rate(exporter_class, name.endswith(".gz")) for _ in range(3))
        print(f"{name}: {best:.0f} items a CPU-second")
