"""Prints botocore's signature for each recorded request in the JSON list on stdin."""

import json
import re
import sys

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

for seen in json.load(sys.stdin):
    headers: dict[str, str] = seen["headers"]
    claim = re.search(r"KEY/\d+/([^/]+)/s3/aws4_request, SignedHeaders=([^,]+)", headers["authorization"])
    assert claim, headers
    # S3 refuses a request that leaves any of these unsigned.
    names = {"host", *claim[2].split(";"), *(name for name in headers if name.startswith("x-amz-"))}
    request = AWSRequest(seen["method"], seen["url"], {name: headers[name] for name in names})
    request.context["timestamp"] = headers["x-amz-date"]
    signer = S3SigV4Auth(Credentials("KEY", "hunter2"), "s3", claim[1])
    print(signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request))
