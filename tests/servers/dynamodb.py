"""dynalite, which serves DynamoDB's API. It checks no signatures and has no rights."""

import os
from contextlib import closing, suppress
from pathlib import Path

from tests.servers.base import HOST, MissingProgram, Process, Server, accepts_connections, find_program

_DYNALITE = Path(__file__).parent.parent / "node_modules" / "dynalite" / "cli.js"
_SURVIVE_RESETS = Path(__file__).with_name("survive_resets.js")


class Dynalite(Server):
    kind = "dynamodb"
    table = "locks"

    def __init__(self, creation_ms=50):
        super().__init__()
        self._creation_ms = creation_ms

    def prepare(self):
        node = find_program("node")
        if not _DYNALITE.exists():
            raise MissingProgram("dynalite is not installed: npm ci --prefix tests")
        self.port = self.reserve_port()
        self.url = self.url_for(self.table)
        self.env = {
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy-s3cret",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": HOST,
        }
        command = [node, "--require", _SURVIVE_RESETS, _DYNALITE, "--host", HOST, "--port", self.port]
        command += ["--path", self.folder / "data", "--createTableMs", self._creation_ms]
        self.processes = [Process(command, self.folder / "log", lambda: accepts_connections(self.port))]

    def url_for(self, table):
        return f"dynamodb://{table}?region=eu-west-1&endpoint=http://{HOST}:{self.port}"

    def client(self):
        import botocore.session
        from botocore.config import Config

        keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
        where = {"endpoint_url": f"http://{HOST}:{self.port}", "config": Config(proxies={})}
        return closing(botocore.session.get_session().create_client("dynamodb", "eu-west-1", **where, **keys))

    def stored_keys(self, table=table):
        """The keys of all items, expired or not."""
        with self.client() as client, suppress(client.exceptions.ResourceNotFoundException):
            pages = client.get_paginator("scan").paginate(
                TableName=table, ProjectionExpression="cronlock_key"
            )
            return [item["cronlock_key"]["S"] for page in pages for item in page["Items"]]
        return []

    def flush(self):
        deletions = [{"DeleteRequest": {"Key": {"cronlock_key": {"S": key}}}} for key in self.stored_keys()]
        with self.client() as client:
            for start in range(0, len(deletions), 25):
                client.batch_write_item(RequestItems={self.table: deletions[start : start + 25]})
