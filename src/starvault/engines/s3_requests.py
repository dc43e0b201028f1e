"""What a warehouse on S3 and the folders in a bucket both ask of S3."""

from collections.abc import Callable, Iterator
from typing import Any


def listed_objects(call: Callable[..., Any], prefix: str) -> Iterator[dict[str, Any]]:
    """One request lists a thousand objects, in any number of folders. `call` makes a request of the bucket."""
    place = {"Prefix": prefix}
    while True:
        page = call("list_objects_v2", **place)
        yield from page.get("Contents", ())
        if not page.get("IsTruncated"):
            return
        place["ContinuationToken"] = page["NextContinuationToken"]


def error_code(error: OSError) -> str:
    """S3's own name for what went wrong."""
    return str(getattr(error.__cause__, "response", {}).get("Error", {}).get("Code"))
