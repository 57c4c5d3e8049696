"""Reads every format back with other people's readers. Run by .ci/steps/pipeline.sh.

EXPORT is the built `export` example; TEST_POSTGRES_PORT and TEST_S3_ENDPOINT are local servers.
"""

import csv
import gzip
import json
import os
import resource
import signal
import sqlite3
import subprocess
from xml.etree import ElementTree

import boto3
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

TEXT = 'say "hi", \'you\'\r\nnext\tline <&> ]]> \\u0000 \\\0 😀'
HUGE = 2**80 + 1
ODD = 'odd "name"; --'
ITEMS = [
    {"id": 1, "text": TEXT, "huge": HUGE, "changes": 7, "price": 1, "flag": True, "never": None},
    {"id": 2, "text": "", "changes": "007", "price": 2.5, "nested": {"a": [1, "é"]}},
    {"id": 3, "late": "=1+1", ODD: "x", "flag": False},
]
NESTED = '{"a":[1,"é"]}'
COLUMNS = ["id", "text", "huge", "changes", "price", "flag", "never", "nested", "late", ODD]
POSTGRES = f"postgres://postgres@127.0.0.1:{os.environ['TEST_POSTGRES_PORT']}/postgres"
S3 = {"AWS_ENDPOINT_URL": os.environ["TEST_S3_ENDPOINT"], "AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "x"}


def run(target, items, env=S3, **options):
    lines = "".join(json.dumps(item, ensure_ascii=False, separators=(",", ":")) + "\n" for item in items)
    command = [os.environ["EXPORT"], target]
    return subprocess.run(command, input=lines.encode(), capture_output=True, env=env, timeout=60, **options)


@pytest.fixture(params=["in one run", "appended"])
def export(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(target):
        first = len(ITEMS) if request.param == "in one run" else 1
        for argument, items in [(target, ITEMS[:first]), (json.dumps({target: {}}), ITEMS[first:])]:
            done = run(argument, items)
            assert done.returncode == 0, done.stderr
        return target

    return write


def table(*rows):
    return [dict.fromkeys(COLUMNS) | item | row for item, row in zip(ITEMS, rows)]


def test_json(export):
    assert json.load(open(export("a.json"), encoding="utf-8")) == ITEMS
    assert [json.loads(line) for line in open(export("a.jsonl"), "rb")] == ITEMS
    assert [json.loads(line) for line in gzip.open(export("a.jsonl.gz"))] == ITEMS
    assert json.loads(pa.input_stream(export("a.json.zst"), compression="zstd").read()) == ITEMS


def test_csv(export):
    assert list(csv.reader(open(export("a.csv"), encoding="utf-8", newline=""))) == [
        COLUMNS,
        ["1", TEXT, str(HUGE), "7", "1", "true", "", "", "", ""],
        ["2", "", "", "007", "2.5", "", "", NESTED, "", ""],
        ["3", "", "", "", "", "false", "", "", "'=1+1", "x"],
    ]


def test_xml(export):
    first, second, third = ElementTree.parse(export("a.xml")).getroot()
    assert (first.findtext("text"), first.findtext("huge")) == (TEXT.replace("\0", "\ufffd"), str(HUGE))
    assert [value.text for value in second.find("nested/a")] == ["1", "é"]
    assert (third.findtext("late"), third.find("field").attrib) == ("=1+1", {"name": ODD})


def test_xml_parses_whatever_the_field_names(tmp_path):
    names = [chr(code) for code in [*range(0x500), *range(0x3000, 0x3100), 0x4E00, 0x9FA5, 0xD7A3, 0xFFFF]]
    assert run(f"{tmp_path}/a.xml", [dict.fromkeys(names, 1)]).returncode == 0
    assert len(ElementTree.parse(tmp_path / "a.xml").getroot()[0]) == len(names)


def test_parquet(export):
    found = pq.read_table(export("a.parquet"))
    assert found.to_pylist() == table({"huge": str(HUGE), "changes": "7"}, {"nested": NESTED}, {})
    assert [str(found.schema.field(name).type) for name in ["id", "price", "flag"]] == ["int64", "double", "bool"]


@pytest.mark.parametrize("count", [0, 3000])
def test_parquet_of_no_or_several_row_groups(tmp_path, count):
    items = [{"id": n, "text": f"{n} " * 1000 if n % 5 else None} for n in range(count)]
    assert run(f"{tmp_path}/a.parquet", items).returncode == 0
    assert pq.read_table(tmp_path / "a.parquet").to_pylist() == items
    assert (pq.read_metadata(tmp_path / "a.parquet").num_row_groups > 1) == (count > 0)


def test_parquet_of_another_writer_is_not_appended_to(tmp_path):
    pq.write_table(pa.table({"id": [1]}), tmp_path / "a.parquet")
    assert b"another program wrote it" in run(json.dumps({f"{tmp_path}/a.parquet": {}}), ITEMS).stderr


def test_sqlite(export):
    db = sqlite3.connect(export("a.sqlite"))
    db.row_factory = sqlite3.Row
    assert [dict(row) for row in db.execute("SELECT * FROM items")] == table({"huge": str(HUGE)}, {"nested": NESTED}, {})


def test_postgres(export):
    def psql(sql):
        return subprocess.check_output(["psql", "-XAtq", "-c", sql, POSTGRES])

    psql("DROP TABLE IF EXISTS readers")
    export(f"{POSTGRES}?table=readers")
    found = json.loads(psql("SELECT json_agg(readers ORDER BY id) FROM readers"))
    assert found == table({"text": TEXT.replace("\0", "\ufffd"), "changes": "7"}, {"nested": NESTED}, {})


def test_postgres_certificates_are_verified():
    target = json.dumps({f"{POSTGRES}?table=over_tls&sslmode=verify-full": {}})
    assert b"SSL_CERT_FILE" in run(target, ITEMS).stderr
    assert run(target, ITEMS, env={"SSL_CERT_FILE": os.environ["TEST_POSTGRES_CERT"]}).returncode == 0


def test_stdout():
    assert [json.loads(line) for line in run("-", ITEMS).stdout.splitlines()] == ITEMS
    assert json.loads(run("-:json", ITEMS).stdout) == ITEMS
    lines = run("-:csv", [{"a": "x" * 1000}] * 500 + [{"late": 1}]).stdout.splitlines()
    assert (lines[0], len(lines)) == (b"a,late", 502)


def test_s3():
    s3 = boto3.client("s3", "us-east-1", endpoint_url=S3["AWS_ENDPOINT_URL"], aws_access_key_id="id", aws_secret_access_key="x")

    def read(key):
        return s3.get_object(Bucket="test", Key=key)["Body"].read()

    assert run(json.dumps({"s3://test/%(name)s/%(batch_id)d.json.gz": {"batch_item_count": 2}}), ITEMS).returncode == 0
    assert [json.loads(gzip.decompress(read(f"export/{n}.json.gz"))) for n in (1, 2)] == [ITEMS[:2], ITEMS[2:]]
    several_parts = [{"text": "x" * 100_000}] * 120
    assert run("s3://test/big.json", several_parts).returncode == 0
    assert json.loads(read("big.json")) == several_parts
    assert b"cannot be appended to" in run(json.dumps({"s3://test/big.json": {"overwrite": False}}), ITEMS).stderr
    missing = run("s3://id:hunter2@missing/a.json", ITEMS).stderr
    assert b"cannot open" in missing and b"NoSuchBucket" in missing and b"hunter2" not in missing


@pytest.mark.parametrize(("name", "read"), [("a.jsonl", lambda file: [*map(json.loads, file)]), ("a.json", json.load)])
def test_a_write_that_fails_midway_leaves_whole_items(tmp_path, name, read):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (3_000_000, 3_000_000))

    items = [{"id": n, "text": "x" * 1000} for n in range(9000)]
    done = run(str(tmp_path / name), items, preexec_fn=limit_file_size)
    assert done.returncode == 1 and b"File too large" in done.stderr
    found = read(open(tmp_path / name))
    assert found and found == items[: len(found)]
