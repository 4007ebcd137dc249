"""Logs in S3. botocore is slow to import, so this is imported only to reach a bucket."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

import botocore.session
from botocore import exceptions as failures
from botocore.config import Config

from cronlock.logs.place import Entry
from cronlock.schedule.logs_key import S3Address

_CONFIG = Config(
    connect_timeout=5,
    read_timeout=10,
    retries={"mode": "standard", "total_max_attempts": 2},
    # Many servers that speak S3 refuse the checksums that Amazon's does not need.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)


class Bucket:
    """A `Place`."""

    def __init__(self, address: S3Address, key_id: str | None, key: str | None, token: str | None) -> None:
        """Without keys, botocore looks for them in the environment, a profile or a role."""
        self._bucket = address.bucket
        self._prefix = address.prefix
        with _as_os_errors():
            self._client = botocore.session.get_session().create_client(
                "s3",
                region_name=address.region,
                endpoint_url=address.endpoint,
                aws_access_key_id=key_id,
                aws_secret_access_key=key,
                aws_session_token=token,
                config=_CONFIG,
            )

    def put(self, path: str, content: BinaryIO) -> None:
        with _as_os_errors():
            self._client.put_object(
                Bucket=self._bucket, Key=self._prefix + path, Body=content, ContentType="application/gzip"
            )

    def open(self, path: str) -> BinaryIO | None:
        with _as_os_errors(), suppress(self._client.exceptions.NoSuchKey):
            body: BinaryIO = self._client.get_object(Bucket=self._bucket, Key=self._prefix + path)["Body"]
            return body
        return None

    def folders_in(self, folder: str) -> list[str]:
        found = self._list(f"{folder}/", "CommonPrefixes", Delimiter="/")
        return [each["Prefix"].split("/")[-2] for each in found]

    def names_in(self, folder: str, start: str) -> list[str]:
        found = self._list(f"{folder}/{start}", "Contents", Delimiter="/")
        return [each["Key"].split("/")[-1] for each in found]

    def files_below(self, folder: str) -> Iterator[Entry]:
        for each in self._list(f"{folder}/", "Contents"):
            yield Entry(
                each["Key"].removeprefix(self._prefix), each["LastModified"].timestamp(), each["Size"]
            )

    def remove(self, paths: Sequence[str]) -> None:
        """Up to 1,000."""
        objects = [{"Key": self._prefix + path} for path in paths]
        with _as_os_errors():
            reply = self._client.delete_objects(
                Bucket=self._bucket, Delete={"Objects": objects, "Quiet": True}
            )
        for error in reply.get("Errors", []):
            if error["Code"] != "NoSuchKey":
                raise OSError(_refusal(error))

    def _list(self, start: str, field: str, **options: str) -> Iterator[dict[str, Any]]:
        pages = self._client.get_paginator("list_objects_v2")
        with _as_os_errors():
            for page in pages.paginate(Bucket=self._bucket, Prefix=self._prefix + start, **options):
                yield from page.get(field, [])


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except failures.ClientError as error:
        raise OSError(_refusal(error.response.get("Error", {}))) from None
    except failures.NoCredentialsError:
        raise OSError("no AWS keys, profile or role were found. Put the keys in the 'secrets_file'") from None
    except (failures.ConnectionError, failures.HTTPClientError):
        raise OSError("S3 cannot be reached") from None
    except (failures.BotoCoreError, ValueError) as error:
        raise OSError(str(error).partition("\n")[0]) from None


def _refusal(error: dict[str, str]) -> str:
    # A refused signature is followed by the whole request, session token included.
    first_line = error.get("Message", "").partition("\n")[0]
    return f"S3 answered {error.get('Code')} ({first_line.rstrip('.')})"
