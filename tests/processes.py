"""Real dmelm and dask processes, and hosts of their own for them."""

import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
CLUSTER_FOLDER = Path(__file__).parents[1] / "cluster"


@contextmanager
def started(*arguments, **options):
    """A process in a group of its own, which is ended with the block."""
    options = {"env": ENVIRONMENT, "stdout": subprocess.DEVNULL, "text": True, **options}
    process = subprocess.Popen(list(map(str, arguments)), start_new_session=True, **options)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def finished(*arguments, **options):
    options = {"env": ENVIRONMENT, "capture_output": True, "text": True, "timeout": 600, **options}
    return subprocess.run(list(map(str, arguments)), **options)


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


@contextmanager
def hosts(count):
    """Network namespaces at 10.77.0.1, 10.77.0.2 ... that reach each other and nothing else.

    Yields for each the words that run a command on it. Its interface is named `net`.
    """
    stem = f"dmelm-{uuid.uuid4().hex[:8]}"
    names = [f"{stem}-{number}" for number in range(count + 1)]

    def ip(line):
        subprocess.run(["ip", *line.split()], check=True)

    if not shutil.which("ip") or finished("ip", "netns", "add", names[0]).returncode:
        pytest.skip("needs iproute2, and the right to make network namespaces")
    with ExitStack() as stack:
        stack.callback(ip, f"netns del {names[0]}")
        ip(f"-n {names[0]} link add switch up type bridge")
        for number, name in enumerate(names[1:], 1):
            ip(f"netns add {name}")
            stack.callback(ip, f"netns del {name}")
            ip(f"-n {name} link add net type veth peer name port{number} netns {names[0]}")
            ip(f"-n {names[0]} link set port{number} master switch up")
            ip(f"-n {name} address add 10.77.0.{number}/24 dev net")
            ip(f"-n {name} link set net up")
            ip(f"-n {name} link set lo up")
        yield [("ip", "netns", "exec", name) for name in names[1:]]


@contextmanager
def tls_cluster(folder):
    """The guide's cluster on three hosts. Yields the hosts, and the flags that join it."""
    scripts, certificates = CLUSTER_FOLDER / "hosts", folder / "certs"
    finished(scripts / "make_certificates.sh", certificates, check=True)
    with hosts(3) as machines, ExitStack() as stack:
        for number, machine in enumerate(machines, 1):
            role = (
                ("scheduler",) if number == 1 else ("worker", "10.77.0.1", "--memory-limit", "2GB")
            )
            words = (scripts / "start.sh", role[0], certificates, f"10.77.0.{number}", *role[1:])
            log = stack.enter_context((folder / f"host{number}.log").open("w"))
            stack.enter_context(started(*machine, *words, stderr=log, cwd=folder))
        wait_until(lambda: (folder / "host1.log").read_text().count("Starting worker compute") == 2)
        yield machines, ("--scheduler", "tls://10.77.0.1:8786", *tls_flags(certificates))


def tls_flags(certificates, authority=None):
    files = {
        "ca": (authority or certificates) / "ca.pem",
        "cert": certificates / "client.pem",
        "key": certificates / "client.key",
    }
    return tuple(f"--tls-{kind}={path}" for kind, path in files.items())
