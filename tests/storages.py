"""A folder and an S3 mock on loopback, whose calls can be watched, failed and undone."""

import builtins
import errno
import io
import logging
import os
import shutil
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

SECRET = "not-a-real-secret-41"
SYSTEM_CALLS = "stat lstat scandir listdir mkdir rmdir unlink rename replace open"
SERVER_ERROR = b"<Error><Code>InternalError</Code><Message>Injected</Message></Error>"


class Storage:
    """Files under `root`. While `fails` is set, it is asked about each call, and may fail it."""

    fails = None

    @contextmanager
    def failing(self, fails):
        self.fails = fails
        try:
            yield
        finally:
            self.fails = None


class Disk(Storage):
    def __init__(self, folder):
        self.root = str(folder)

    @contextmanager
    def failing(self, fails):
        def guarded(call):
            def guard(path=".", *arguments, **options):
                is_here = str(path).startswith(self.root) or options.get("dir_fd") is not None
                if is_here and fails(f"{call.__name__} {path}"):
                    raise OSError(errno.EIO, "Injected", str(path))
                return call(path, *arguments, **options)

            return guard

        with pytest.MonkeyPatch.context() as patch:
            for module, name in [(io, "open"), (builtins, "open")] + [
                (os, name) for name in SYSTEM_CALLS.split()
            ]:
                patch.setattr(module, name, guarded(getattr(module, name)))
            yield

    def put(self, name, content):
        (path := Path(self.root, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)

    def files(self, folder):
        paths = filter(Path.is_file, Path(self.root, folder).rglob("*"))
        return {str(path.relative_to(self.root)): path.read_bytes() for path in paths}

    def restore(self, folder, files):
        shutil.rmtree(Path(self.root, folder), ignore_errors=True)
        for name, content in files.items():
            self.put(name, content)


class Bucket(Storage):
    """With `loses_answers`, a failed request has its effect all the same."""

    root, loses_answers = "s3://data", False

    def __init__(self):
        from moto.core import DEFAULT_ACCOUNT_ID
        from moto.s3.models import s3_backends
        from moto.server import create_backend_app

        self._serve, self._turn = create_backend_app("s3"), threading.Lock()
        self._backend = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
        self._backend.reset()
        self._keys = self._backend.create_bucket("data", "us-east-1").keys

    def __call__(self, request, start_response):
        call = f"{request['REQUEST_METHOD']} {request['PATH_INFO']} {request['QUERY_STRING']}"
        # S3's conditional writes are atomic, and moto's only when it serves one at a time.
        with self._turn:
            if not (self.fails and self.fails(call)):
                return list(self._serve(request, start_response))
            if self.loses_answers:
                list(self._serve(request, lambda *_: None))
        start_response("500 Internal Server Error", [("Content-Type", "application/xml")])
        return [SERVER_ERROR]

    def put(self, name, content):
        self._backend.put_object("data", name, content)

    def files(self, folder):
        return {
            name: self._keys[name].value for name in self._keys if name.startswith(f"{folder}/")
        }

    def restore(self, folder, files):
        for name in self.files(folder):
            self._backend.delete_object("data", name)
        for name, content in files.items():
            self.put(name, content)


@contextmanager
def served_bucket():
    """Yield a served `Bucket`. Its `settings` are in the environment meanwhile."""
    import s3fs
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, storage := Bucket(), threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    storage.settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.port}",
        "AWS_ACCESS_KEY_ID": "tester",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        # botocore's own retries would hide every fault from dmelm.
        "AWS_MAX_ATTEMPTS": "1",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in storage.settings.items():
            patch.setenv(name, value)
        # A file system that is kept from before would talk to another port.
        s3fs.S3FileSystem.clear_instance_cache()
        try:
            yield storage
        finally:
            server.shutdown()
            server.server_close()
