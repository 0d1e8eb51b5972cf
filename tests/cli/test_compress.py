import io
import lzma
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
from command import as_json, printed, refusal, run

pytest.importorskip("transformers")
pytest.importorskip("constriction")

from compressing import TEXT, parsed, saved_model, with_header

from crossent import CompressionError, coding
from crossent.coding.compression import api

NOISE = random.Random(0).randbytes(500)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return "--model", saved_model(tmp_path_factory.mktemp("private") / "tiny")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.txt").write_bytes(TEXT)
    Path("noise").write_bytes(NOISE)


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def test_the_page_names_the_file_and_the_model(model):
    printed("compress", "a.txt", *model, "--html", "page.html")
    assert "<title>a.txt · tiny · Compression" in Path("page.html").read_text("utf-8")


def test_there_and_back(model):
    there = as_json("compress", "a.txt", *model)
    assert (there["bytes"], there["compressed_bytes"]) == (len(TEXT), os.path.getsize("a.txt.xent"))
    assert there["xz_bytes"] == len(lzma.compress(TEXT, preset=9 | lzma.PRESET_EXTREME))
    assert there["ideal_bytes"] < there["compressed_bytes"] < there["xz_bytes"]
    Path("a.txt").rename("kept")
    back = as_json("decompress", "a.txt.xent", *model, "--batch-size", 2)
    assert back == pytest.approx(there | {"xz_bytes": None})
    assert files()["a.txt"] == files()["kept"] == TEXT
    assert "a.txt.xent" in files()


def test_the_report_and_its_page(model):
    report = printed("compress", "a.txt", *model, "--html", "page.html")
    assert f"{len(TEXT):,} bytes became {os.path.getsize('a.txt.xent')} bytes" in report
    assert "Opening the file needs the model tiny." in report
    assert "of the size that xz gives" in Path("page.html").read_text()
    assert "its 500 bytes take 529 bytes" in printed("compress", "noise")
    assert "the checksum agrees" in printed("decompress", "noise.xent", "-o", "again")


def test_the_file_does_not_hold_the_path_of_the_model(model):
    printed("compress", "a.txt", *model)
    assert b"private" not in files()["a.txt.xent"]


def test_nothing_is_replaced_without_force():
    Path("noise.xent").write_bytes(b"mine")
    Path("link").symlink_to("elsewhere")
    assert "noise.xent exists. Give --force" in refusal("compress", "noise")
    assert "link exists" in refusal("compress", "noise", "-o", "link")
    assert "a.txt exists" in refusal("compress", "noise", "-o", "new", "--html", "a.txt")
    assert Path("noise.xent").read_bytes() == b"mine"
    printed("compress", "noise", "--force")
    assert "noise exists" in refusal("decompress", "noise.xent")
    printed("decompress", "noise.xent", "-o", "a.txt", "-f")
    assert Path("a.txt").read_bytes() == NOISE


def test_a_file_that_appears_during_the_work_is_not_replaced(monkeypatch):
    encode = api.encode

    def slowly(*args, **options):
        Path("noise.xent").write_bytes(b"mine")
        return encode(*args, **options)

    monkeypatch.setattr(api, "encode", slowly)
    assert "exists" in refusal("compress", "noise")
    assert files()["noise.xent"] == b"mine"


def test_not_even_force_replaces_the_input():
    os.link("noise", "twin")
    for name in "noise", "./noise", "twin":
        assert "it is an input" in refusal("compress", "noise", "-o", name, "--force")
    assert files()["noise"] == NOISE


def test_a_file_may_be_called_minus():
    Path("-").write_bytes(NOISE)
    printed("compress", "./-")
    Path("-").unlink()
    printed("decompress", "--", "-.xent")
    assert files()["-"] == NOISE


def test_nothing_is_in_the_folder_while_the_work_goes_on(monkeypatch):
    encode, seen = api.encode, []
    monkeypatch.setattr(api, "encode", lambda *args: seen.extend(files()) or encode(*args))
    printed("compress", "noise")
    assert sorted(seen) == ["a.txt", "noise"]


def test_a_file_past_the_limit_is_refused_before_it_is_read(monkeypatch):
    monkeypatch.setattr(api, "_convert_file", pytest.fail)
    monkeypatch.setattr("crossent.coding.compression.container.MAX_BYTES", 499)
    assert "has 500 bytes, and the limit is 499" in refusal("compress", "noise")


def test_a_private_file_stays_private():
    Path("noise").chmod(0o600)
    Path("again").touch(0o644)
    printed("compress", "noise")
    printed("decompress", "noise.xent", "-o", "again", "--force")
    assert {os.stat(name).st_mode & 0o777 for name in ("noise.xent", "again")} == {0o600}


def test_a_failure_leaves_no_file_and_keeps_the_old_one(model):
    printed("compress", "a.txt", *model)
    blob = files()["a.txt.xent"]
    Path("cut.xent").write_bytes(blob[:-9])
    Path("wrong.xent").write_bytes(with_header(blob, checksum=bytes(16)))
    before = files()
    assert "cannot decompress cut.xent: it is cut short" in refusal(
        "decompress", "cut.xent", *model
    )
    assert "needs the model tiny" in (said := refusal("decompress", "a.txt.xent", "-o", "new"))
    assert "with --model." in said
    assert "--context is 129" in refusal("compress", "a.txt", *model, "-o", "new", "--context", 129)
    assert "tolerance" in refusal("decompress", "wrong.xent", *model, "-o", "noise", "-f")
    assert files() == before


def test_nothing_reaches_standard_output_before_the_checksum_agrees(capsysbinary):
    Path("wrong.xent").write_bytes(with_header(coding.compress(NOISE), checksum=bytes(16)))
    with pytest.raises(CompressionError, match="checksum is wrong"):
        coding.decompress_file("wrong.xent", "-")
    assert capsysbinary.readouterr().out == b""


def test_a_name_in_the_header_cannot_act_on_the_terminal(model):
    printed("compress", "a.txt", *model)
    blob = files()["a.txt.xent"]
    identity = parsed(blob)[0].model._replace(name="\x1b[2J\n[red]x")
    Path("b.xent").write_bytes(with_header(blob, model=identity))
    assert "\\x1b[2J\\n[red]x" in refusal("decompress", "b.xent")
    assert "\\x1b[2J\\n[red]x" in printed("decompress", "b.xent", *model)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["compress", "missing"], "cannot read missing: No such file"),
        (["compress", ".", "-o", "b"], "cannot read .: Is a directory"),
        (["compress", "noise", "-o", "no/b"], "there is no folder no"),
        (["compress", "-", "--json"], "either --json or the data"),
        (["decompress", "a.txt"], "is not of the form NAME.xent, so name the output with -o"),
        (["decompress", "a.txt", "-o", "b"], "not made by crossent compress"),
    ],
)
def test_refusals(args, message):
    assert message in refusal(*args)
    assert set(files()) == {"a.txt", "noise"}


def test_pipes_and_no_wait_for_pytorch():
    code = "import sys; sys.modules['torch'] = None; from crossent.cli import main; main()"

    def piped(*args, **source):
        return subprocess.run([sys.executable, "-c", code, *args], capture_output=True, **source)

    blob = piped("compress", "-", "-o", "/dev/stdout", input=NOISE).stdout
    assert piped("decompress", "-", input=blob).stdout == NOISE
    assert b'pip install ".[compress]"' in piped("compress", "-", input=TEXT).stderr
    with open("noise", "rb") as file:
        assert b"it is an input" in piped("compress", "-", "-fo", "noise", stdin=file).stderr


def test_progress_shows_the_time_left_on_a_terminal(model, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setattr("command.io", type("io", (), {"StringIO": Terminal}))
    for command, file, word in ("compress", "a.txt", "Compressing"), ("decompress", "b", "Decomp"):
        status, _, err = run(command, file, *model, "-o", file + "b" if file == "b" else "b")
        assert status == 0
        assert all(each in err for each in (word, "100%", "left"))


class Terminal(io.StringIO):
    def isatty(self):
        return True
