"""A table in DynamoDB. Its conditions have no clock, so expiry goes by this server's."""

import json
import math
import random
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import botocore.session
from botocore import exceptions as failures
from botocore.config import Config
from botocore.loaders import create_loader

from cronlock.errors import BackendError, BackendUnavailable
from cronlock.stores._base import SWEEP_SECONDS, PartlyWritten, StoreFacts, Write, Writes
from cronlock.stores._connected import ConnectedStore, unreachable
from cronlock.stores._url import Url, parse_url
from cronlock.threads import in_thread

_LOADER = create_loader()
_LOADER_LOCK = threading.Lock()
_KEY = "cronlock_key"
_READ_BATCH = 100  # The most that the API takes.
# DynamoDB's own batches have no conditions, and its transactions fail as a whole.
_WRITES_IN_FLIGHT = 16
# An expired item stays readable for days, so every condition tests the expiry.
_EXPIRED = "expires_at <= :now"
_FREE = f"attribute_not_exists({_KEY}) OR {_EXPIRED}"
_HOLDS_OLD = "lock_value = :old AND expires_at > :now"
_FIRST_PAUSE = 0.025
_SWEEP_MARKER = "last sweep"  # No caller's key has a space.
_SWEEP_EVERY = 600
_THROTTLED = {"ProvisionedThroughputExceededException", "ThrottlingException", "RequestLimitExceeded"}
_NO_DESCRIPTION = {"AccessDeniedException", "ResourceNotFoundException"}
_LOGIN_REFUSED = {"UnrecognizedClientException", "InvalidSignatureException", "ExpiredTokenException"}


class DynamodbStore(ConnectedStore[Any]):
    def __init__(self, url: str, timeout: float) -> None:
        self._timeout = timeout
        self._url = _parse(url)
        self._table, _ = self._url.hosts[0]
        self._definition = {
            "TableName": self._table,
            "KeySchema": [{"AttributeName": _KEY, "KeyType": "HASH"}],
            "AttributeDefinitions": [{"AttributeName": _KEY, "AttributeType": "S"}],
            "BillingMode": "PAY_PER_REQUEST",
        }

    def read(self, keys: Sequence[str]) -> list[str | None]:
        found = {}
        waiting = [{_KEY: {"S": key}} for key in dict.fromkeys(keys)]
        pause = _FIRST_PAUSE
        while waiting:
            asked = waiting[:_READ_BATCH]
            items, left_out = self._read_batch(asked)
            waiting = waiting[_READ_BATCH:] + left_out
            for item in items:
                if float(item["expires_at"]["N"]) > time.time():
                    found[item[_KEY]["S"]] = item["lock_value"]["S"]
            # A large answer comes in parts anyway, so only one that brings nothing needs a pause.
            if len(left_out) == len(asked):
                if pause > self._timeout:
                    raise _Throttled("it leaves keys unread")
                time.sleep(min(pause, self._timeout / 4) * random.uniform(0.5, 1))
                pause *= 2
        return [found.get(key) for key in keys]

    def _read_batch(self, keys: list[Any]) -> tuple[list[Any], list[Any]]:
        """The items that were found, and the keys that were left unread.

        Those are not absent: the reply grew too large, or the table is throttled.
        """
        request = {self._table: {"Keys": keys, "ConsistentRead": True}}
        try:
            reply = self._call("batch_get_item", RequestItems=request)
        except _Throttled:
            return [], keys
        unprocessed = reply.get("UnprocessedKeys", {}).get(self._table, {})
        return reply["Responses"].get(self._table, []), unprocessed.get("Keys", [])

    def write(self, batch: Sequence[Writes]) -> list[int]:
        shared = _SharedBatch(batch, self._write_one)
        threads = []
        # Connected first, so that the threads share one client. If the system allows fewer, those do it all.
        with self._connected(), suppress(RuntimeError):
            for _ in range(min(len(batch), _WRITES_IN_FLIGHT) - 1):
                threads.append(in_thread(shared.work))
        shared.work()
        for thread in threads:
            thread.join()
        return shared.result()

    def _write_one(self, write: Write) -> bool:
        key, old, new, ttl = write
        if new is None:
            return self._write_if(_HOLDS_OLD, "delete_item", old, Key={_KEY: {"S": key}})
        condition = _FREE if old is None else _HOLDS_OLD
        return self._write_if(condition, "put_item", old, Item=_item(key, new, ttl))

    def facts(self) -> StoreFacts:
        with self._connected() as client:
            try:
                reply = client.describe_table(TableName=self._table)
            except failures.ClientError as error:
                if error.response.get("Error", {}).get("Code") not in _NO_DESCRIPTION:
                    raise
                reply = error.response
        date = reply["ResponseMetadata"]["HTTPHeaders"].get("date")
        # The header is rounded down to a second.
        clock = parsedate_to_datetime(date).timestamp() + 0.5 if date else None
        # A backup can only be restored into a new table.
        created_at = reply.get("Table", {}).get("CreationDateTime")
        return StoreFacts(clock, str(created_at.timestamp()) if created_at else None)

    def sweep(self) -> None:
        # Scans are paid for, so only the server that adds the marker sweeps.
        if not self.add(_SWEEP_MARKER, "", _SWEEP_EVERY):
            return
        if self._turn_on_ttl():
            return
        is_finished = self._remove_expired()
        if not is_finished:
            self.delete(_SWEEP_MARKER, "")  # The next sweep goes on with it.

    def _turn_on_ttl(self) -> bool:
        """Have DynamoDB remove expired items by itself. False if it will not, so that a scan must."""
        with self._connected() as client, suppress(failures.ClientError):
            state = client.describe_time_to_live(TableName=self._table)["TimeToLiveDescription"]
            if state["TimeToLiveStatus"] != "DISABLED":
                return bool(state.get("AttributeName") == "expires_at")
            wanted = {"Enabled": True, "AttributeName": "expires_at"}
            client.update_time_to_live(TableName=self._table, TimeToLiveSpecification=wanted)
            return True
        return False

    def _remove_expired(self) -> bool:
        """Scan for expired items and delete them. False if time ran out first."""
        deadline = time.monotonic() + SWEEP_SECONDS
        scan = {
            "FilterExpression": _EXPIRED,
            "ExpressionAttributeValues": _now(),
            "ProjectionExpression": _KEY,
        }
        while time.monotonic() < deadline:
            with self._connected() as client:
                try:
                    page = client.scan(TableName=self._table, **scan)
                except failures.ClientError:  # A role without that right leaves expiry to its administrator.
                    return True
            for key in page["Items"]:
                # With the condition again: someone may have just taken the key.
                self._write_if(_EXPIRED, "delete_item", Key=key)
                if time.monotonic() > deadline:
                    return False
            if "LastEvaluatedKey" not in page:
                return True
            scan["ExclusiveStartKey"] = page["LastEvaluatedKey"]
        return False

    def _write_if(self, condition: str, operation: str, old: str | None = None, **request: object) -> bool:
        values = _now()
        if old is not None:
            values[":old"] = {"S": old}
        request.update(TableName=self._table, ConditionExpression=condition, ExpressionAttributeValues=values)
        return self._call(operation, **request) is not None

    def _call(self, operation: str, **request: object) -> Any:
        """The reply, or None if the request's condition did not hold. A missing table is made first."""
        deadline = None
        with self._connected() as client:
            while True:
                try:
                    return getattr(client, operation)(**request)
                except client.exceptions.ConditionalCheckFailedException:
                    return None
                except client.exceptions.ResourceNotFoundException:
                    if deadline is None:
                        deadline = time.monotonic() + self._timeout
                        with suppress(client.exceptions.ResourceInUseException):  # Another server was first.
                            client.create_table(**self._definition)
                    if time.monotonic() > deadline:
                        raise BackendUnavailable(
                            f"table {self._table} is still being made. Try again"
                        ) from None
                    time.sleep(0.1)

    def _connect(self) -> Any:
        # botocore's own retry of a write whose reply was lost would report "held".
        once = {"mode": "standard", "total_max_attempts": 1}
        # A new session reads the keys afresh. Reading the API's description is slow, so that is shared.
        session = botocore.session.get_session()
        session.register_component("data_loader", _LOADER)
        with _LOADER_LOCK:
            return session.create_client(
                "dynamodb",
                region_name=self._url.options.get("region"),
                endpoint_url=self._url.options.get("endpoint"),
                config=Config(
                    connect_timeout=self._timeout,
                    read_timeout=self._timeout,
                    retries=once,
                    max_pool_connections=_WRITES_IN_FLIGHT,
                ),
            )

    def _explain(self, error: Exception) -> BackendError:
        # A refused signature is followed by the whole request, session token included.
        said = self._url.redact(str(error).partition("\n")[0].replace(" (reached max retries: 0)", ""))
        if isinstance(error, failures.ConnectionError | failures.HTTPClientError | failures.ChecksumError):
            return unreachable(said)
        if isinstance(error, failures.NoRegionError):
            return BackendError("no AWS region is set. Add one to the URL, like ?region=eu-west-1")
        if not isinstance(error, failures.ClientError):
            return BackendError(
                f"cannot call DynamoDB ({said}). Check the URL, and that the AWS keys, profile or role "
                "are there under cron too"
            )
        code = error.response.get("Error", {}).get("Code")
        if code in _THROTTLED:
            return _Throttled(said)
        if error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0) >= 500:
            return BackendUnavailable(f"DynamoDB failed ({said})")
        if code in _LOGIN_REFUSED:
            return BackendError(f"the login was refused ({said}). Check the AWS keys and this server's clock")
        return BackendError(
            f"DynamoDB refused ({said}). cronlock needs the rights BatchGetItem, PutItem and DeleteItem on "
            f"this table:\naws dynamodb create-table --cli-input-json '{json.dumps(self._definition)}'\n"
            f"aws dynamodb wait table-exists --table-name {self._table}\n"
            f"aws dynamodb update-time-to-live --table-name {self._table} "
            "--time-to-live-specification Enabled=true,AttributeName=expires_at"
        )


class _SharedBatch:
    """A batch of writes that several threads work through. All stop at the first error."""

    def __init__(self, batch: Sequence[Writes], write_one: Callable[[Write], bool]) -> None:
        self._write_one = write_one
        self._waiting = deque(enumerate(batch))
        self._made = [0] * len(batch)
        self._finished: set[int] = set()
        self._errors: list[Exception] = []

    def work(self) -> None:
        while not self._errors:
            try:
                number, writes = self._waiting.popleft()
            except IndexError:
                return
            try:
                self._write_item(number, writes)
            except Exception as error:
                self._errors.append(error)

    def _write_item(self, number: int, writes: Writes) -> None:
        for write in writes:
            if not self._write_one(write):
                break
            # Counted at once, because the second write may fail after the first was made.
            self._made[number] += 1
        self._finished.add(number)

    def result(self) -> list[int]:
        """How many of each item's writes were made. Call it when all the threads have ended."""
        if not self._errors:
            return self._made
        for error in self._errors:
            if not isinstance(error, BackendUnavailable):  # Another attempt would not help.
                raise error
        if self._finished or any(self._made):
            unfinished = [number for number in range(len(self._made)) if number not in self._finished]
            raise PartlyWritten(str(self._errors[0]), self._made, unfinished)
        raise self._errors[0]


class _Throttled(BackendUnavailable):
    def __init__(self, said: str) -> None:
        super().__init__(f"DynamoDB is throttling ({said}). Raise the table's capacity")


def _parse(text: str) -> Url:
    """The URL, whose one host is the table's name."""
    url = parse_url(text, "dynamodb://TABLE?region=eu-west-1", ["dynamodb"], ["region", "endpoint"])
    if url.user or url.password:
        raise url.malformed("has a login, but AWS keys come from the environment, a profile or a role")
    if not _names_only_a_table(url):
        raise url.malformed("needs a table's name, of 3 to 255 letters, digits, _ . or -")
    if "endpoint" in url.options and not re.fullmatch(r"https?://[^@\s]+", url.options["endpoint"]):
        raise url.malformed("has an endpoint that is not an http:// or https:// URL without a login")
    return url


def _names_only_a_table(url: Url) -> bool:
    if len(url.hosts) != 1 or url.path.strip("/"):
        return False
    table, port = url.hosts[0]
    return port is None and re.fullmatch(r"[A-Za-z0-9_.-]{3,255}", table) is not None


def _now() -> dict[str, Any]:
    return {":now": {"N": f"{time.time():.3f}"}}


def _item(key: str, value: str, ttl: float) -> dict[str, Any]:
    # In whole seconds, as DynamoDB's own expiry wants them.
    expires_at = math.ceil(time.time() + ttl)
    return {_KEY: {"S": key}, "lock_value": {"S": value}, "expires_at": {"N": str(expires_at)}}


STORE = DynamodbStore
