"""The two kinds of place that `logs.to` can name, alike for a test."""

import pytest

from tests.logs.support import files_in
from tests.servers.fixtures import kinds


class SharedFolder:
    def __init__(self, path):
        self.path = path
        self.to = str(path)

    def paths(self):
        return files_in(self.path)

    def put(self, path, data=b"x"):
        (self.path / path).parent.mkdir(parents=True, exist_ok=True)
        (self.path / path).write_bytes(data)


class SharedBucket:
    def __init__(self, server):
        self.server = server
        self.name = server.new_bucket()
        self.to = self.through(server.url)

    def through(self, endpoint):
        return f"s3://{self.name}/ops/logs?region=us-east-1&endpoint={endpoint}"

    def paths(self):
        return sorted(path.removeprefix("ops/logs/") for path in self.server.paths_in(self.name))

    def put(self, path, data=b"x"):
        self.server.client.put_object(Bucket=self.name, Key=f"ops/logs/{path}", Body=data)


@pytest.fixture
def bucket(site, shared_server):
    server = shared_server("s3")
    made = SharedBucket(server)
    site.variables.update(server.env)
    site.settings["logs"] = {"to": made.to}
    return made


@pytest.fixture(params=["folder", *kinds("s3")])
def shared(request, site):
    if request.param == "s3":
        return request.getfixturevalue("bucket")
    made = SharedFolder(site.root / "shared")
    site.settings["logs"] = {"to": made.to}
    return made
