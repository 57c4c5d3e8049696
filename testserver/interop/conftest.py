"""Starts the program named by $TESTSERVER, for tests that drive it with other clients."""

import os
import subprocess
from collections.abc import Callable, Iterator

import pytest

# Nothing here is meant for a proxy or a CA bundle that the environment names.
for variable in list(os.environ):
    if variable.lower().endswith(("_proxy", "_ca_bundle")):
        del os.environ[variable]


@pytest.fixture
def start() -> Iterator[Callable[..., dict[str, str]]]:
    """Gives a function that runs the program and returns its base URLs by host name."""
    running: list[subprocess.Popen[str]] = []

    def run(*args: str, hosts: int = 0) -> dict[str, str]:
        command = [os.environ["TESTSERVER"], "--port", "0", *args]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        running.append(process)
        assert process.stdout
        urls = {"main": process.stdout.readline().split()[-1]}
        for _ in range(hosts):
            name, url = process.stdout.readline().split()
            urls[name] = url
        return urls

    yield run
    for process in running:
        process.terminate()
        process.communicate()
