"""What `umilegs doctor` says of Cyclone's C library."""

import pytest

from umilegs.cli import doctor
from umilegs.sim2real.drivers import ddsc


@pytest.mark.needs("dds")
def test_an_installed_library_is_ok():
    assert doctor.cyclone(is_needed=True).status == "ok"


def test_a_library_that_does_not_load_is_broken(tmp_path, monkeypatch):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libddsc.so.0.10.2").touch()
    monkeypatch.setenv("CYCLONEDDS_HOME", str(tmp_path))
    assert doctor.cyclone(is_needed=False).status == "broken"


@pytest.mark.parametrize(("is_needed", "status"), [(False, "not installed"), (True, "broken")])
def test_a_missing_library_is_broken_only_for_a_robot(monkeypatch, is_needed, status):
    monkeypatch.setattr(ddsc, "find_library", lambda: None)
    found = doctor.cyclone(is_needed)
    assert found.status == status and "apt install" in found.fix
