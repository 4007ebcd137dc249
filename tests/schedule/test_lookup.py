from cronlock.schedule.locate import candidates
from tests.site import job


def test_the_first_place_that_has_a_file_wins(site):
    config = site.root / "home/.config/cronlock"
    config.mkdir(parents=True)
    places = [site.path, site.folder / "schedule.yml", config / "schedule.yaml", config / "schedule.yml"]
    for path in [*places, site.folder / "flag", site.folder / "variable"]:
        path.write_text("jobs: []")

    def found(*arguments, **env):
        return site.folder / site.cronlock("check", "--json", *arguments, env=env).json["path"]

    assert found("-c", "flag", CRONLOCK_SCHEDULE="variable").name == "flag"
    assert found(CRONLOCK_SCHEDULE="variable").name == "variable"
    for path in places:
        assert found() == path
        path.unlink()


def test_the_systems_folder_comes_last(monkeypatch):
    monkeypatch.delenv("CRONLOCK_SCHEDULE", raising=False)
    assert candidates(None)[-2:] == ["/etc/cronlock/schedule.yaml", "/etc/cronlock/schedule.yml"]


def test_without_a_file_the_message_lists_where_it_looked(site):
    result = site.cronlock("check")
    assert result.status == 2
    for folder in [".", site.root / "home/.config/cronlock", "/etc/cronlock"]:
        assert f"  {folder}/schedule.yaml" in result.err


def test_a_named_file_that_is_missing_is_not_replaced_by_another(site):
    site.write(job())
    result = site.cronlock("check", env={"CRONLOCK_SCHEDULE": "other.yaml"})
    assert (result.status, result.err) == (2, "cronlock: cannot read other.yaml: No such file or directory\n")


def test_a_dangling_link_is_not_passed_over(site):
    site.path.symlink_to("gone")
    (site.folder / "schedule.yml").write_text("jobs: []")
    assert "cannot read schedule.yaml" in site.cronlock("check").err
