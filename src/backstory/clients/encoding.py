"""Has an SDK's client encode a turn's request with msgspec. Its own encoder would take most of a long turn's time."""

from typing import Any

import msgspec

from backstory.limits import sdk_json


class Body(dict[str, Any]):
    """A turn's request. It can also carry its HTTP response back past the SDK's parsing."""

    response: Any = None


def encode_quickly(client: Any) -> None:
    build_request = client._build_request

    # An older SDK has no `content`, and encodes for itself.
    def build(options: Any, **others: Any) -> Any:
        if (
            isinstance(options.json_data, Body)
            and options.extra_json is None
            and "content" in type(options).model_fields
        ):
            content = msgspec.json.encode(options.json_data, enc_hook=sdk_json)
            options = options.model_copy(update={"json_data": None, "content": content})
        return build_request(options, **others)

    client._build_request = build
