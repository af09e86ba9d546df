"""The `Backstory-*` headers, which the proxy and a wrapped client both take, and which no provider gets."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal
from urllib.parse import unquote_to_bytes

import msgspec

from backstory.engine import Binding
from backstory.errors import InvalidInput

_PREFIX, _ENCODED = "backstory-", "-encoded"


class Asked(msgspec.Struct, frozen=True):
    """One field for each header."""

    key: str | None = None
    memory: Literal["on", "off"] = "on"
    namespace: str | None = None
    user: str | None = None
    conversation: str | None = None
    speaker: str | None = None
    save: bool | None = None
    after: int | None = None
    context_tokens: int | None = None
    timezone: str | None = None

    def applied_to(self, binding: Binding) -> Binding:
        """Return the binding with each thing that a header names changed, but for the namespace."""
        if self.memory == "off":
            return binding.to(None)
        scope = binding.scope
        moved = binding.to(_either(self.user, scope.user), _either(self.conversation, scope.conversation))
        is_same = (moved.scope.user, moved.scope.conversation) == (scope.user, scope.conversation)
        return moved.with_options(
            save=_either(self.save, scope.save),
            after=_either(self.after, scope.after if is_same else None),
            speaker=_either(self.speaker, scope.speaker),
            also=scope.also,
            context_tokens=self.context_tokens,
            timezone=self.timezone,
        )


_FIELDS = {_PREFIX + field.replace("_", "-"): field for field in Asked.__struct_fields__}
_NAMES = ", ".join(map(str.title, _FIELDS))


def asked_in(headers: Iterable[tuple[str, bytes]]) -> Asked:
    """A value is taken as it stands: if escapes were read in it, the user "%61lex" would be "alex"."""
    given: dict[str, str] = {}
    for name, value in ((name.lower(), value) for name, value in headers):
        if not name.startswith(_PREFIX):
            continue
        if (field := _FIELDS.get(name.removesuffix(_ENCODED))) is None:
            raise InvalidInput(f"There is no header {name.title()}. There are {_NAMES}.")
        if field in given:
            raise InvalidInput(f"The header {name.title()} was sent twice.")
        try:
            text = (unquote_to_bytes(value) if name.endswith(_ENCODED) else value).decode()
        except UnicodeDecodeError:
            raise InvalidInput(f"The header {name.title()} is not UTF-8.") from None
        given[field] = text.lower() if field == "memory" else text
    try:
        return msgspec.convert(given, Asked, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"A Backstory header has the wrong kind of value: {error}") from None


def ours_in(headers: Mapping[str, Any]) -> dict[str, Any]:
    """Return a client's or a call's Backstory headers. A key is not among them: it is for a proxy further on."""
    return {
        name: value
        for name, value in headers.items()
        if _FIELDS.get(name.lower()) != "key" and name.lower().startswith(_PREFIX)
    }


def for_call(binding: Binding, ours: Mapping[str, Any]) -> Binding:
    """Return a wrapped client's binding for a call with these headers. A later one overrides an earlier."""
    if not ours:
        return binding
    latest = {name.lower(): value for name, value in ours.items()}
    given = ((name, value) for name, value in latest.items() if isinstance(value, str | int))  # not an SDK's `omit`
    asked = asked_in((name, str(value).encode(errors="surrogatepass")) for name, value in given)
    return asked.applied_to(binding if asked.namespace is None else binding.in_namespace(asked.namespace))


def _either(given: Any, usual: Any) -> Any:
    return usual if given is None else given
