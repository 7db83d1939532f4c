import pytest


@pytest.fixture
def script(tmp_path, monkeypatch):
    """Writes job.sh, with the given lines after its #! line, into the working directory."""
    monkeypatch.chdir(tmp_path)

    def write(*lines):
        path = tmp_path / "job.sh"
        path.write_text("\n".join(["#!/bin/bash", *lines, "srun train", ""]))
        return path

    write()
    return write
