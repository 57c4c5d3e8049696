"""The same requests go to the program and to the real httpbin, and the answers must agree."""

import json
import re
import threading

import httpbin
import pytest
import requests
from urllib3 import encode_multipart_formdata
from werkzeug.serving import make_server

# Headers that belong to the server beneath httpbin, or follow from the body.
IGNORED = {"server", "date", "connection", "content-length"}


def case(path, method="GET", body=True, **options):
    """`body=False` is for pages whose wording is our own."""
    return pytest.param(method, path, options, body, id=f"{method} {path} {' '.join(options)}")


def multipart(*fields):
    data, content_type = encode_multipart_formdata(fields, "boundary")
    return {"data": data, "headers": {"Content-Type": content_type}}


CASES = [
    case("/get"),
    case("/get?"),
    case("/get?a=1&a=2&b=&c&d=x+y%20z&e=%C3%A9%F0%9F%98%80&f=%26%3D%2F%3A%25"),
    case("/get", "HEAD"),
    case("/get", "OPTIONS", headers={"Origin": "http://a.test", "Access-Control-Request-Headers": "x-a"}),
    case("/get", headers={"X-Forwarded-For": "10.0.0.1", "X-Forwarded-Proto": "https", "Via": "x"}),
    case("/get?show_env=1", headers={"X-Request-Id": "7"}),
    case("/get", "POST", body=False),
    case("/post", body=False),
    case("/post", "POST"),
    case("/post?q=1", "POST", data=[("a", "1"), ("a", "é"), ("b", "")]),
    case("/post", "POST", json={"a": [1, 2.5, None, True], "b": "é"}),
    case("/post", "POST", data="[1, 2]"),
    case("/post", "POST", data=b"\xff\x00"),
    case("/post", "POST", **multipart(("a", "é"), ("f", ("f.txt", "x")), ("g", ("g", b"\xff", "image/png")))),
    case("/put", "PUT", data="text"),
    case("/patch", "PATCH", json=1),
    case("/delete", "DELETE"),
    case("/anything"),
    case("/anything/a/b%20c/%C3%A9?x=1", "PUT", data={"k": "v"}),
    case("/headers", headers={"x-odd-CASE2a": "1", "X-Latin": "é", "X-Empty": ""}),
    case("/ip"),
    case("/user-agent"),
    *[case(f"/status/{code}") for code in (200, 204, 301, 302, 303, 304, 305, 307, 308, 401, 404, 406, 407, 503)],
    case("/status/418", body=False),
    case("/status/500", "POST"),
    case("/status/201:1,500:0"),
    case("/status/abc"),
    *[case(f"/{kind}redirect/{n}", body=False) for kind in ("", "relative-", "absolute-") for n in (1, 3)],
    case("/redirect/2?absolute=true", body=False),
    case("/redirect/3", allow_redirects=True),
    case("/redirect-to?url=/get%3Fa%3D1"),
    case("/redirect-to?url=/a%20%C3%A9&status_code=200"),
    case("/redirect-to?url=/post&status_code=307", "POST", data="kept", allow_redirects=True),
    case("/delay/0.05"),
    case("/delay/0", "POST", data="x"),
    case("/drip?numbytes=5&duration=0.05&code=201&delay=0.01"),
    case("/drip?numbytes=0"),
    case("/bytes/0"),
    case("/bytes/64?seed=1"),
    case("/bytes/999999?seed=-12345678901"),
    case("/stream-bytes/100?seed=0&chunk_size=7"),
    case("/stream/3?a=1"),
    case("/stream/101"),
    *[case("/range/30", headers={"Range": f"bytes={part}"}) for part in ("3-9", "20-", "-4", "0-29", "5-99")],
    case("/range/30"),
    case("/range/0"),
    case("/links/3", body=False),
    case("/links/3/1"),
    case("/gzip"),
    case("/deflate"),
    case("/brotli"),
    *[case("/basic-auth/u/p", auth=auth) for auth in (None, ("u", "p"), ("u", "x"))],
    *[case("/hidden-basic-auth/u/p", auth=auth) for auth in (None, ("u", "p"))],
    *[case("/bearer", headers={"Authorization": value}) for value in (None, "Bearer a b", "Basic x")],
    case("/cookies"),
    case("/cookies", headers={"Cookie": 'a=1; b="x y"; a=2; c='}),
    case("/cookies/set?a=1&b=x%20y%3B%22%C3%A9&a=2", body=False),
    case("/cookies/set?a=1&b=x%20y%3B%22%C3%A9", allow_redirects=True),
    case("/cookies/set/a/1", body=False),
    case("/cookies/delete?a", body=False),
    case("/cache"),
    case("/cache", headers={"If-None-Match": "x"}),
    case("/cache", headers={"If-Modified-Since": "Thu, 01 Jan 1970 00:00:00 GMT"}),
    case("/cache/60"),
    case("/etag/abc"),
    *[
        case("/etag/abc", headers={name: value})
        for name in ("If-None-Match", "If-Match")
        for value in ('"abc"', 'W/"x", abc', "*", '"other"')
    ],
    case("/response-headers"),
    case("/response-headers?X-A=1&X-A=2&Set-Cookie=a%3D1", "POST"),
    case("/robots.txt"),
    case("/deny", body=False),
    case("/missing", body=False),
    case("/bytes/x", body=False),
]


@pytest.fixture(scope="module")
def real():
    server = make_server("127.0.0.1", 0, httpbin.app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{server.port}"
    server.shutdown()


def answer(base, method, path, options, with_body):
    response = requests.request(method, base + path, timeout=20, **{"allow_redirects": False, **options})
    address = base.removeprefix("http://")
    headers = {name.lower(): value.replace(address, "HOST") for name, value in response.headers.items()}
    headers = {name: value for name, value in headers.items() if name not in IGNORED}
    if "allow" in headers:
        headers["allow"] = sorted(headers["allow"].split(", "))
    if path == "/cache" and response.status_code == 200:
        assert re.fullmatch("[0-9a-f]{32}", headers.pop("etag")) and headers.pop("last-modified").endswith("GMT")
    body = response.content.replace(address.encode(), b"HOST") if with_body else None
    # These are JSON on one line, which we write without spaces.
    if path.startswith(("/stream/", "/status/406")):
        body = [json.loads(line) for line in body.splitlines()]
    return response.status_code, len(response.history), headers, body


@pytest.mark.parametrize("method, path, options, with_body", CASES)
def test_the_answers_agree(start, real, method, path, options, with_body):
    ours = start()["main"]
    assert answer(ours, method, path, options, with_body) == answer(real, method, path, options, with_body)


def test_base64_and_uuid(start, real):
    for base in (start()["main"], real):
        assert requests.get(base + "/base64/aMOpPz4-").content.decode() == "hé?>>"
        assert requests.get(base + "/base64/x").text.startswith("Incorrect Base64 data")
        uuid = requests.get(base + "/uuid").json()["uuid"]
        assert re.fullmatch("[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}", uuid)
