"""Compares the CPU time that Redis spends on a request for tower-crawl and for scrapy-redis.

Usage: python versus_scrapy_redis.py PATH_OF_JOB_BENCH, with scrapy-redis and redis-server installed.
Both crawl the same tree of pages with no network, each against a fresh append-only server.
"""

import asyncio
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator

import redis
import scrapy
from scrapy.crawler import CrawlerProcess
from scrapy.http import Response

# Pages, hosts, concurrency and the latency of a page in milliseconds.
OURS = [(300_000, 1, 256, 0), (300_000, 10_000, 256, 0), (100_000, 1, 64, 0), (3_000, 10_000, 64, 200)]
THEIRS = [(10_000, 1, 256, 0), (10_000, 10_000, 256, 0), (3_000, 10_000, 64, 200)]


def url(n: int, hosts: int) -> str:
    return f"https://www.shop{n % hosts}.example/catalogue/garden-furniture/product/{n}"


def crawl_with_scrapy(redis_url: str, pages: int, hosts: int, concurrency: int, latency: int) -> None:
    class Offline:
        async def process_request(self, request: scrapy.Request) -> Response:
            await asyncio.sleep(latency / 1000)
            return Response(request.url, request=request)

    class Tree(scrapy.Spider):
        name = "tree"

        async def start(self) -> AsyncIterator[scrapy.Request]:
            yield scrapy.Request(url(1, hosts))

        def parse(self, response: Response) -> Iterator[scrapy.Request]:
            n = int(response.url.rsplit("/", 1)[1])
            return (scrapy.Request(url(child, hosts)) for child in (2 * n, 2 * n + 1) if child <= pages)

    process = CrawlerProcess(
        {
            "SCHEDULER": "scrapy_redis.scheduler.Scheduler",
            "DUPEFILTER_CLASS": "scrapy_redis.dupefilter.RFPDupeFilter",
            "REDIS_URL": redis_url,
            "DOWNLOADER_MIDDLEWARES": {Offline: 1},
            "CONCURRENT_REQUESTS": concurrency,
            "LOG_LEVEL": "ERROR",
            "TELNETCONSOLE_ENABLED": False,
        }
    )
    crawler = process.create_crawler(Tree)
    process.crawl(crawler)
    process.start()
    print(crawler.stats.get_value("response_received_count"))


def measure(name: str, command: list[str], workload: tuple[int, int, int, int]) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = ["--bind", "127.0.0.1", "--port", str(port), "--appendonly", "yes", "--save", ""]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(["redis-server", *options], cwd=folder, stdout=subprocess.DEVNULL) as server,
    ):
        try:
            time.sleep(1)
            client = redis.Redis("127.0.0.1", port)
            before, started = client.info(), time.monotonic()
            arguments = [f"redis://127.0.0.1:{port}", *map(str, workload)]
            pages = int(subprocess.check_output([*command, *arguments], timeout=600))
            after, seconds = client.info(), time.monotonic() - started
        finally:
            server.kill()
    assert pages == workload[0], f"{name} crawled {pages} pages"
    cpu = sum(after[key] - before[key] for key in after if key.startswith("used_cpu") and "main" not in key)
    kept = (after["used_memory"] - before["used_memory"]) / pages
    print(f"{name} {workload}: {pages / seconds:.0f} a second, {1e6 * cpu / pages:.1f} µs of Redis, {kept:.0f} B kept")


if __name__ == "__main__":
    if len(sys.argv) > 2:
        crawl_with_scrapy(sys.argv[1], *map(int, sys.argv[2:]))
    else:
        for ours in OURS:
            measure("tower-crawl", [sys.argv[1], "redis"], ours)
        for theirs in THEIRS:
            measure("scrapy-redis", [sys.executable, __file__], theirs)
