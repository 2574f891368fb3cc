def passes(done):
    assert done.returncode == 0, done.stdout
    return done.stdout


def stopped(done, outcome="conflict"):
    assert done.returncode != 0, done.stdout
    assert f"ama guard: stopped ({outcome})" in done.stdout
    return done.stdout


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
