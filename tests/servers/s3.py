"""MinIO, which serves S3's API and checks signatures. It is no backend, but a place for logs."""

import os
import uuid
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from tests.servers.base import HOST, MissingProgram, Process, Server, find_program

_INSTALLED_BY_SCRIPT = Path(__file__).parents[2] / ".venv" / "minio" / "bin"
KEYS = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy-s3cret"}


class Minio(Server):
    kind = "s3"

    def prepare(self):
        try:
            program = find_program("minio", _INSTALLED_BY_SCRIPT)
        except MissingProgram:
            raise MissingProgram("minio is not installed. scripts/test gets it with micromamba") from None
        self.port = self.reserve_port()
        self.url = f"http://{HOST}:{self.port}"
        self.env = KEYS | {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": HOST,
        }
        own_env = {
            "HOME": str(self.folder),
            "MINIO_ROOT_USER": KEYS["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": KEYS["AWS_SECRET_ACCESS_KEY"],
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",  # Or it would ask its makers for news.
        }
        command = [program, "server", self.folder / "data", "--address", f"{HOST}:{self.port}", "--quiet"]
        self.processes = [Process(command, self.folder / "log", self._is_ready, env=own_env)]

    def _is_ready(self):
        opener = build_opener(ProxyHandler({}))
        with suppress(OSError), opener.open(f"{self.url}/minio/health/cluster", timeout=5):
            return True
        return False

    def initialise(self):
        import botocore.session
        from botocore.config import Config

        keys = {name.lower(): value for name, value in KEYS.items()}
        where = {"endpoint_url": self.url, "config": Config(proxies={})}
        self.client = botocore.session.get_session().create_client("s3", "us-east-1", **where, **keys)

    def new_bucket(self):
        name = uuid.uuid4().hex
        self.client.create_bucket(Bucket=name)
        return name

    def paths_in(self, bucket):
        return [each["Key"] for each in self.client.list_objects_v2(Bucket=bucket).get("Contents", [])]
