"""curl and requests meet each scripted behaviour, and react as they would to a real server."""

import base64
import subprocess
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import requests
from requests import exceptions
from urllib3 import Retry

SCRIPT = Path(__file__).with_name("script.toml")


@pytest.fixture
def ca(tmp_path):
    return str(tmp_path / "ca.pem")


@pytest.fixture
def urls(start, ca):
    hosts = len(tomllib.loads(SCRIPT.read_text("utf-8"))["hosts"])
    return start("--script", str(SCRIPT), "--write-ca", ca, hosts=hosts)


@pytest.fixture
def curl(ca):
    def run(*args):
        command = ["curl", "-q", "-sS", "--max-time", "20", "--cacert", ca, *args]
        done = subprocess.run(command, capture_output=True, encoding="utf-8")
        return done.returncode, done.stdout

    return run


def record(urls):
    return requests.get(urls["main"] + "/__requests").json()


@pytest.mark.parametrize(
    "host, path, exit_code, exception",
    [
        ("main", "/hang-up", 52, exceptions.ConnectionError),
        ("main", "/reset", 56, exceptions.ConnectionError),
        ("main", "/cut", 18, exceptions.ChunkedEncodingError),
        ("main", "/cut-chunks", 18, exceptions.ChunkedEncodingError),
        ("main", "/raw", 1, exceptions.ConnectionError),
        ("main", "/stall", 28, exceptions.ReadTimeout),
        ("silent", "/", 28, exceptions.ReadTimeout),
        ("closed", "/", 7, exceptions.ConnectionError),
        ("expired", "/", 60, exceptions.SSLError),
        ("self_signed", "/", 60, exceptions.SSLError),
        ("wrong_name", "/", 60, exceptions.SSLError),
        ("obsolete", "/", 35, exceptions.SSLError),
    ],
)
def test_faults(urls, curl, ca, host, path, exit_code, exception):
    timeout = 0.3 if exit_code == 28 else 20
    assert curl("--max-time", str(timeout), urls[host] + path)[0] == exit_code
    with pytest.raises(exception):
        requests.get(urls[host] + path, verify=ca, timeout=timeout)


def test_a_redirect_to_https(urls, curl, ca):
    assert curl("-L", "-w", " %{http_version}", urls["main"] + "/away") == (0, "héllo 2")
    assert requests.get(urls["main"] + "/away", verify=ca).text == "héllo"


def test_http2_with_prior_knowledge(urls, curl):
    assert curl("--http2-prior-knowledge", "-w", " %{http_version}", urls["cleartext"] + "/hello") == (0, "héllo 2")


# curl 7.88 repeats a refused stream by itself, but after a GOAWAY only when told to.
@pytest.mark.parametrize("path, options", [("/refused", []), ("/go-away", ["--retry", "1", "--retry-all-errors"])])
def test_curl_repeats_an_unprocessed_http2_request(urls, curl, path, options):
    assert curl(*options, urls["secure"] + path) == (0, "second try")
    assert [entry["version"] for entry in record(urls)] == ["HTTP/2"] * 2


@pytest.mark.parametrize("coding", ["gzip", "deflate", "br", "zstd"])
def test_codings(urls, curl, coding):
    assert curl("--compressed", f"{urls['main']}/{coding}") == (0, "ab" * 500)


@pytest.mark.parametrize("proxy, scheme", [("proxy", "http"), ("socks", "socks5h")])
@pytest.mark.parametrize("origin", ["main", "secure"])
def test_proxies(urls, curl, ca, proxy, scheme, origin):
    address, url = urls[proxy].split("://")[1], urls[origin] + "/hello"
    assert curl("-f", "-x", f"{scheme}://u:wrong@{address}", url)[0] != 0
    assert curl("-x", f"{scheme}://u:p@{address}", url) == (0, "héllo")
    assert requests.get(url, verify=ca, proxies={"all": f"{scheme}://u:p@{address}"}).text == "héllo"
    seen = record(urls)
    assert [entry["to_proxy"] for entry in seen] == [True, True, False, True, False]
    assert not any("proxy-" in entry["raw"].lower() for entry in seen if not entry["to_proxy"])


def test_a_sequence_meets_its_expectation(urls):
    summary = urls["main"] + "/__summary"
    assert requests.get(summary).json()["failures"] == ["requests for `/flaky`: expected 3, got 0"]
    session = requests.Session()
    session.mount("http://", requests.adapters.HTTPAdapter(max_retries=Retry(2, status_forcelist=[503])))
    assert session.get(urls["main"] + "/flaky").text == "at last"
    assert requests.get(summary).json()["failures"] == []
    assert len({entry["connection"] for entry in record(urls)}) == 1


def test_held_replies_show_the_peak(urls):
    with ThreadPoolExecutor(4) as pool:
        texts = pool.map(lambda _: requests.get(urls["main"] + "/together", timeout=20).text, range(4))
    assert "".join(texts) == "xxxx"
    assert requests.get(urls["main"] + "/__summary").json()["peak_in_flight"] == 4


def test_the_record_shows_the_wire(urls, curl):
    curl("-H", "zZ-last: 1", "-H", "aa-FIRST: 2", urls["main"] + "/hello")
    requests.post(urls["main"] + "/nowhere", data=iter([b"\xff", b"\x00"]))
    first, second = record(urls)
    assert first["raw"].endswith("zZ-last: 1\r\naa-FIRST: 2\r\n\r\n")
    assert base64.b64decode(second["raw_base64"]).endswith(b"1\r\n\xff\r\n1\r\n\x00\r\n0\r\n\r\n")
    assert (first["unmatched"], second["unmatched"]) == (False, True)
    requests.delete(urls["main"] + "/__requests")
    assert record(urls) == []
