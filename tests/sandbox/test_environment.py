import hashlib
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_mail_adapter.sandbox.environment import Release, SandboxError, install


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


def test_an_unusable_cache_names_the_setting(wheel, monkeypatch):
    monkeypatch.setenv("AMA_CACHE", str(wheel))
    with pytest.raises(SandboxError, match="AMA_CACHE"):
        install(pin(wheel))
