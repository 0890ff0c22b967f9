"""Nothing that is printed controls the terminal, shows a secret, or fails in a code page."""

import os
import subprocess
import sys

import pytest

from dmelm.cli.messages import print_json, print_summary
from dmelm.errors import EmbeddingWarning, InputError, StorageError, without_secrets

# In place of the command, this prints through every channel that a library might use.
EVERY_CHANNEL = r"""
import logging, warnings
from dmelm import __main__
from dmelm.cli import app, messages

def main():
    text = "\u6771\x1b[2J https://ann:hunter2@host/rows.csv?token=hunter2"
    messages.print_summary({"output": text, "notices": [text], "warnings": [text]})
    warnings.warn(text)
    logging.getLogger("a_library").warning(text)
    raise KeyError(None) from RuntimeError(text)

app.main = main
__main__.main()
"""


@pytest.mark.parametrize("code_page", ["cp1252", "cp866"])
def test_every_channel_is_inert_secret_and_fits_a_code_page(code_page):
    environment = os.environ | {"PYTHONIOENCODING": code_page}
    done = subprocess.run(
        [sys.executable, "-c", EVERY_CHANNEL], env=environment, capture_output=True
    )
    shown = rb"\u6771\x1b[2J https://***@host/rows.csv?***"
    assert (done.returncode, done.stdout.count(shown), done.stderr.count(shown)) == (1, 1, 5)
    assert b"\x1b" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at https://u:p@ss@h/x.csv?key=a&b=c: 403", "at https://***@h/x.csv?***: 403"),
        ("https://token@h/x and s3://key:se/cret@b/x", "https://***@h/x and s3://***@b/x"),
        ("url='http://h/x?abc', then", "url='http://h/x?***', then"),
        ("zip://a.csv::https://h/x.zip#key=1", "zip://a.csv::https://h/x.zip#***"),
        ("s3://bucket/part-?.csv", None),
        ("tls://10.0.0.1:8786, ann@example.org", None),
        ("http://h:8080/ann@2024.csv", None),
    ],
)
def test_secrets_in_urls_are_hidden_and_nothing_else(text, shown):
    assert without_secrets(text) == (shown or text)


@pytest.mark.parametrize("kind", [InputError, StorageError, EmbeddingWarning])
def test_errors_and_warnings_are_inert_in_python_too(kind):
    assert str(kind("a\x1b]0;\x07\r\u202e ftp://u:p@h")) == r"a\x1b]0;\x07\r\u202e ftp://***@h"


def test_a_newline_in_a_label_forges_no_line_and_json_shows_no_secret(capsys):
    print_summary({"output": "a\nmodel  b", "notices": ["a\nerror: b"]})
    printed = capsys.readouterr()
    assert printed.out == "output      a\\nmodel  b\n"
    assert printed.err == "note: a\n  error: b\n"
    print_json({"notices": ["https://h/x?key=hunter2"]})
    assert "hunter2" not in capsys.readouterr().out
