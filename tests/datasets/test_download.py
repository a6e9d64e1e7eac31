import hashlib
import io
import os
import stat
import subprocess
import tarfile

import numpy as np
import pytest
from archives import serve_directory, write_zip

from tva.datasets.download import download_archives
from tva.errors import TvaError
from tva.study.dataset import Archive

CONTENT = np.random.default_rng(0).bytes(300_000)


@pytest.fixture
def site(tmp_path):
    write_zip(tmp_path / "site" / "a.zip", {"inner/a.bin": CONTENT})
    return tmp_path / "site"


def download_urls(tmp_path, *urls, **settings):
    return download_archives(
        [Archive(url=url, **settings) for url in urls], tmp_path / "cache", tmp_path / "data" / "set"
    )


def test_archives_are_checked_and_unpacked_together(site, tmp_path):
    write_zip(site / "b.zip", {"inner/b.txt": "b"})
    with serve_directory(site) as base:
        checksums = download_urls(tmp_path, f"{base}/a.zip", f"{base}/b.zip")
        with pytest.raises(TvaError, match="already holds files"):
            download_urls(tmp_path, f"{base}/a.zip")
    assert checksums == {
        f"{base}/{path.name}": hashlib.sha256(path.read_bytes()).hexdigest() for path in site.iterdir()
    }
    assert (tmp_path / "data/set/inner/a.bin").read_bytes() == CONTENT
    assert (tmp_path / "data/set/inner/b.txt").read_text() == "b"


def test_an_interrupted_download_resumes(site, tmp_path):
    log = []
    with serve_directory(site, cut_after=1 << 17, log=log) as base:
        download_urls(tmp_path, f"{base}/a.zip")
    assert log == [None, "bytes=131072-", "bytes=262144-"]
    assert (tmp_path / "data/set/inner/a.bin").read_bytes() == CONTENT


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("extra_bytes", [-1000, 0, 1000])
def test_a_later_run_completes_a_partial_download(site, tmp_path, ranges, extra_bytes):
    content = (site / "a.zip").read_bytes()
    with serve_directory(site, ranges=ranges) as base:
        with pytest.raises(TvaError, match="404"):
            download_urls(tmp_path, f"{base}/late.zip")
        (site / "late.zip").write_bytes(content)
        next((tmp_path / "cache").glob("*.part")).write_bytes((content * 2)[: len(content) + extra_bytes])
        download_urls(tmp_path, f"{base}/late.zip", sha256=hashlib.sha256(content).hexdigest())
    assert (tmp_path / "data/set/inner/a.bin").read_bytes() == CONTENT


def test_a_download_without_progress_fails(site, tmp_path):
    with (
        serve_directory(site, cut_after=1 << 17, ranges=False) as base,
        pytest.raises(TvaError, match="cannot download"),
    ):
        download_urls(tmp_path, f"{base}/a.zip")


def test_a_checksum_mismatch_leaves_no_files(site, tmp_path):
    with serve_directory(site) as base, pytest.raises(TvaError, match="SHA-256"):
        download_urls(tmp_path, f"{base}/a.zip", sha256="0" * 64)
    assert not [*tmp_path.glob("cache/*"), *tmp_path.glob("data/*")]


@pytest.mark.parametrize("name", ["traversal.zip", "links.tar", "page.zip"])
def test_a_bad_archive_is_rejected_and_leaves_no_files(site, tmp_path, name):
    write_zip(site / "traversal.zip", {"../../outside.txt": "x"})
    (site / "page.zip").write_text("<html>Please sign in</html>")
    with tarfile.open(site / "links.tar", "w") as archive:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, str(site)
        archive.addfile(link, io.BytesIO())
    with serve_directory(site) as base, pytest.raises(TvaError, match=f"cannot unpack .*{name}"):
        download_urls(tmp_path, f"{base}/a.zip", f"{base}/{name}")
    assert not list(tmp_path.glob("data/*"))


def test_the_password_is_required_before_downloading_and_never_logged(site, tmp_path, monkeypatch, capfd):
    (tmp_path / "a.txt").write_text("inside")
    log = []
    with serve_directory(site, log=log) as base:
        options = ["--options", "zip:encryption=traditional", "--passphrase", "open sesame"]
        subprocess.run(["bsdtar", "-caf", site / "locked.zip", *options, "a.txt"], cwd=tmp_path, check=True)
        urls = f"{base}/a.zip", f"{base}/locked.zip"
        with pytest.raises(TvaError, match="environment variable TVA_TEST_PASSWORD"):
            download_urls(tmp_path, *urls, password_env="TVA_TEST_PASSWORD")
        assert not log

        monkeypatch.setenv("TVA_TEST_PASSWORD", "shut sesame")
        with pytest.raises(TvaError, match="correct password") as error:
            download_urls(tmp_path, *urls, password_env="TVA_TEST_PASSWORD")
        monkeypatch.setenv("TVA_TEST_PASSWORD", "open sesame")
        download_urls(tmp_path, *urls, password_env="TVA_TEST_PASSWORD")
    assert len(log) == 2
    assert (tmp_path / "data/set/a.txt").read_text() == "inside"
    assert "sesame" not in "".join([str(error.value), *capfd.readouterr()])


def test_numbered_parts_are_joined_and_json_is_copied(site, tmp_path):
    content = (site / "a.zip").read_bytes()
    for number, start in enumerate(range(0, len(content), 30_000), 1):
        (site / f"b.zip.{number:03d}").write_bytes(content[start : start + 30_000])
    (site / "labels.json").write_text("[]")
    with serve_directory(site) as base:
        with pytest.raises(TvaError, match="404"):
            download_urls(tmp_path, f"{base}/other.zip.001")
        checksums = download_urls(tmp_path, f"{base}/b.zip.001", f"{base}/labels.json")
    assert checksums[f"{base}/b.zip.001"] == hashlib.sha256(content).hexdigest()
    assert (tmp_path / "data/set/inner/a.bin").read_bytes() == CONTENT
    assert (tmp_path / "data/set/labels.json").read_text() == "[]"
    assert not list(tmp_path.glob("cache/*b.zip.*"))


def test_a_token_is_sent_only_to_its_host_and_never_logged(site, tmp_path, monkeypatch, capfd):
    with serve_directory(site) as storage, serve_directory(site, token="sesame", redirect=storage) as hub:
        for token, message in [("", "access token in TVA_TEST_TOKEN"), ("sesame\nseed", "printable ASCII")]:
            monkeypatch.setenv("TVA_TEST_TOKEN", token)
            with pytest.raises(TvaError, match=message) as error:
                download_urls(tmp_path, f"{hub}/a.zip", token_env="TVA_TEST_TOKEN")
            assert "sesame" not in str(error.value)
        monkeypatch.setenv("TVA_TEST_TOKEN", "sesame\n")
        download_urls(tmp_path, f"{hub}/a.zip", token_env="TVA_TEST_TOKEN")
    assert (tmp_path / "data/set/inner/a.bin").read_bytes() == CONTENT
    assert "sesame" not in "".join(capfd.readouterr())


@pytest.mark.parametrize("umask", [0o002, 0o027])
def test_unpacked_files_follow_the_umask_and_not_the_archive(site, tmp_path, umask):
    directories, files = {".": 0o700, "private": 0o500}, {"private/a.mp4": 0o400, "b.mp4": 0o777}
    with tarfile.open(site / "modes.tar", "w") as archive:
        for name, mode in (directories | files).items():
            member = tarfile.TarInfo(name)
            member.mode, member.type = mode, tarfile.DIRTYPE if name in directories else tarfile.REGTYPE
            archive.addfile(member, io.BytesIO())
    previous_umask = os.umask(umask)
    try:
        with serve_directory(site) as base:
            download_urls(tmp_path, f"{base}/modes.tar", f"{base}/a.zip")
    finally:
        os.umask(previous_umask)
    paths = [*tmp_path.glob("data/**"), *tmp_path.glob("cache/**")]
    assert tmp_path / "data/set/private/a.mp4" in paths
    for path in paths:
        assert stat.S_IMODE(path.stat().st_mode) & 0o777 == (0o777 if path.is_dir() else 0o666) & ~umask, path
