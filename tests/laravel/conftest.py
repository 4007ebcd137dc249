import json
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from cronlock.schedule.load import load
from tests.servers.fixtures import missing
from tests.test_manual import ROOT, code_blocks, write_file

FRAMEWORK = Path("/usr/share/php/Illuminate/autoload.php")
HERE = Path(__file__).parent


class Laravel:
    """A real application in the site's folder, with the manual's Artisan command."""

    def __init__(self, site):
        self._site = site
        self.folder = site.folder
        shutil.copytree(HERE / "application", self.folder, dirs_exist_ok=True)
        (self.folder / "bootstrap/cache").mkdir()
        (self.folder / "storage/logs").mkdir(parents=True)
        write_file(self.folder / "vendor/autoload.php", f"<?php require_once '{FRAMEWORK}';")
        [command] = code_blocks((ROOT / "docs/reference/laravel.md").read_text(), "php")
        write_file(self.folder / "routes/console.php", f"<?php\n{command}")

    def schedule(self, *events, before=""):
        """Each event is what follows `$schedule->`."""
        lines = [f"$schedule->{event};\n" for event in events]
        write_file(self.folder / "schedule.php", f"<?php {before}\n{''.join(lines)}")

    def env(self, **values):
        write_file(self.folder / ".env", "".join(f'{name}="{value}"\n' for name, value in values.items()))

    def imported(self, *arguments, status=0):
        """Imports into the site's schedule, and returns the jobs as they are written, and the notes."""
        backend = self._site.settings["backend"]
        self.result = self._site.cronlock("import", "--laravel", ".", "--backend", backend, *arguments)
        assert self.result.status == status, self.result.err
        self._site.write_text(self.result.out)
        return yaml.safe_load(self.result.out)["jobs"], self.result.err

    def loaded_jobs(self):
        schedule = load(str(self._site.path))
        assert schedule.problems == []
        return schedule.jobs

    def would_run(self, instants):
        """What Laravel itself says: pairs of an event's place and an instant."""
        command = ["php", HERE / "oracle.php"]
        output = subprocess.check_output(command, cwd=self.folder, input=json.dumps(instants), text=True)
        return {tuple(pair) for pair in json.loads(output)}

    def calls(self):
        return sorted(self._site.read("calls").splitlines())


@pytest.fixture
def laravel(site, request):
    if request.config.getoption("quick"):
        pytest.skip("--quick starts no PHP")
    if not shutil.which("php") or not FRAMEWORK.exists():
        missing("php-cli and php-laravel-framework")
    return Laravel(site)
