"""The top-level key `logs`: where the output of every run is kept, and for how long."""

import os
import re
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

from cronlock.calendar.timing import DAY
from cronlock.errors import Invalid
from cronlock.schedule import kinds
from cronlock.schedule.document import Node
from cronlock.schedule.keys import Context, Kind, Section, UnknownVariable, key

NO_BOTOCORE = "the library for S3 is missing. Install cronlock with its 's3' extra"
_EXAMPLE = "s3://bucket/prefix?region=eu-west-1"


class S3Address(NamedTuple):
    bucket: str
    # It is empty, or ends with a slash.
    prefix: str
    region: str | None
    endpoint: str | None

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.prefix}".removesuffix("/")


def _place(node: Node, context: Context) -> S3Address | str | None:
    try:
        text = kinds.expand(node, context)
    except UnknownVariable:
        return None
    if text.lower().startswith("s3:"):
        return _s3_address(text)
    if "://" in text:
        raise Invalid(f"expected a folder's path, or a URL like {_EXAMPLE}")
    return os.path.join(context.folder, os.path.expanduser(text))


def _s3_address(text: str) -> S3Address:
    if "@" in text:
        raise Invalid("it has a login. Put AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in the 'secrets_file'")
    shape = re.fullmatch(r"(?i)s3://([a-z0-9._-]{3,255})(/[^?#]*)?(?:\?([^#]*))?", text)
    if not shape:
        raise Invalid(f"it needs a bucket's name. Write it like {_EXAMPLE}")
    bucket, path, query = shape.groups(default="")
    options = dict(parse_qsl(query, keep_blank_values=True))
    if not options.keys() <= {"region", "endpoint"}:
        raise Invalid("its only options are 'region' and 'endpoint'")
    if "endpoint" in options and not re.fullmatch(r"https?://[^@\s]+", options["endpoint"]):
        raise Invalid("its endpoint must be an http:// or https:// URL")
    prefix = "".join(f"{part}/" for part in unquote(path).split("/") if part)
    return S3Address(bucket, prefix, options.get("region") or None, options.get("endpoint"))


class Logs(Section):
    to = key(
        Kind(_place, {"type": "string"}, secret=True),
        None,
        "A folder that the servers share, or s3://BUCKET/PREFIX, which takes ?region= and ?endpoint=. "
        "Without it, each server keeps its own runs' logs in its state folder.",
    )
    keep = key(kinds.duration(1), 30.0 * DAY, "How long a log is kept.")


def _logs(node: Node, context: Context) -> Logs:
    if node.kind != "mapping":
        raise Invalid("write it like {to: s3://bucket/prefix, keep: 30d}")
    return Logs.parse(node, context)


LOGS = Kind(_logs, Logs.schema(), secret=True)
