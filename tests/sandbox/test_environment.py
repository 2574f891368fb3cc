import hashlib
import os
import subprocess
import sys
import sysconfig
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from agent_mail_adapter.sandbox.environment import Release, SandboxError, install
from tests.support.servers import upstream_release


@pytest.fixture
def wheel(tmp_path, monkeypatch):
    """A tiny stand-in for the server's wheel, so that each test can install from nothing."""
    monkeypatch.setenv("AMA_CACHE", str(tmp_path / "cache é"))
    monkeypatch.setenv("UV_NO_CACHE", "1")
    path = tmp_path / "tiny-1-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mcp_agent_mail/cli.py", "print('imported')")
        archive.writestr(
            "tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1"
        )
        archive.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        archive.writestr("tiny-1.dist-info/RECORD", "")
    return path


def pin(wheel, digest=None):
    requirements = wheel.with_name("requirements.txt")
    digest = digest or hashlib.sha256(wheel.read_bytes()).hexdigest()
    requirements.write_text(f"tiny @ {wheel.as_uri()} --hash=sha256:{digest}\n")
    return Release("tiny", requirements)


def imports_server(python):
    return (
        subprocess.check_output([python, "-c", "import mcp_agent_mail.cli"]).strip() == b"imported"
    )


def test_simultaneous_installs_build_once(wheel, tmp_path):
    release, messages = pin(wheel), []
    with ThreadPoolExecutor() as pool:
        (python,) = set(pool.map(lambda _: install(release, messages.append), range(3)))
    assert python.is_relative_to(tmp_path / "cache é")
    assert imports_server(python)
    assert sum(message.startswith("Installing") for message in messages) == 1


def test_an_interrupted_install_is_done_again(wheel):
    def interrupt(message):
        if message.startswith("Installing"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        install(pin(wheel), interrupt)
    assert imports_server(install(pin(wheel)))


def test_another_hash_is_refused_even_after_a_good_install(wheel):
    install(pin(wheel))
    with pytest.raises(SandboxError, match=r"(?i)hash mismatch"):
        install(pin(wheel, "0" * 64))


def pin_under(python, wheel):
    """The release as a Python without wheels would ask for it."""
    with pytest.MonkeyPatch.context() as patch:
        if python == "3.15":
            patch.setattr(sys, "version_info", (3, 15, 0, "final", 0))
        elif python == "free-threaded":
            patch.setattr(sysconfig, "get_config_var", lambda name: name == "Py_GIL_DISABLED")
        elif python == "pypy":
            patch.setattr(sys.implementation, "name", "pypy")
        else:
            patch.setattr(sysconfig, "get_platform", lambda: python)
        return pin(wheel)


@pytest.fixture
def search_path(tmp_path, monkeypatch):
    """The one folder in which uv can find a Python. It downloads none."""
    folder = tmp_path / "bin"
    folder.mkdir()
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("UV_PYTHON_SEARCH_PATH", str(folder))
    monkeypatch.setenv("UV_PYTHON_INSTALL_DIR", str(tmp_path / "none"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.delenv("UV_PYTHON_DOWNLOADS", raising=False)
    return folder


@pytest.mark.parametrize("python", ["3.15", "pypy"])
def test_a_python_without_wheels_has_the_server_run_on_another(wheel, search_path, python):
    other = upstream_release().interpreter
    (search_path / "python3").symlink_to(other)
    release = pin_under(python, wheel)
    assert release.interpreter == "cpython>=3.11,<3.15"
    installed = install(release)
    assert imports_server(installed)
    assert Path(os.path.realpath(installed)) == other


@pytest.mark.parametrize(
    ("python", "wanted"),
    [("3.15", "<3.15"), ("free-threaded", "<3.14"), ("win-arm64", "x86_64"), ("win32", "x86_64")],
)
def test_with_no_other_python_one_is_asked_for_that_uv_can_download(
    wheel, search_path, python, wanted
):
    with pytest.raises(SandboxError, match=f"(?s){wanted}.*download is available"):
        install(pin_under(python, wheel))


def test_an_unusable_cache_names_the_setting(wheel, monkeypatch):
    monkeypatch.setenv("AMA_CACHE", str(wheel))
    with pytest.raises(SandboxError, match="AMA_CACHE"):
        install(pin(wheel))
