"""A scribe is the user's own model, asked to write something in the background: a summary, or what it has learned."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from backstory.compaction.windows import Window
from backstory.errors import BackstoryError
from backstory.formats.base import Format
from backstory.formats.hosts import Host
from backstory.formats.refusals import Failure, Marked, Unexplained
from backstory.records import Json

# Fields that say who a request is for, who pays what for it, and where its data may go or stay.
_CARRIED = (
    *("user", "safety_identifier", "metadata", "service_tier", "store", "prompt_cache_retention"),
    *("inference_geo", "storage_routing", "provider", "providerOptions", "models", "route", "zdr", "no-log"),
    *("labels", "serviceTier", "safetySettings", "modelArmorConfig"),
)


class Unusable(BackstoryError):
    """The model answered, but not with what it was asked for."""


class Writing(NamedTuple):
    text: str
    prompt_tokens: int = 0  # both are 0 where they were not reported
    reply_tokens: int = 0


class Scribe(Protocol):
    @property
    def model(self) -> str: ...

    def write(self, instructions: str, text: str, most_tokens: int, schema: Json | None = None) -> Writing: ...


@dataclass(frozen=True)
class ModelScribe:
    wire: Format
    model: str
    terms: Json  # the fields of the user's own request that this follows
    post: Callable[[Json], Json]
    host: Host
    window: Window

    def write(self, instructions: str, text: str, most_tokens: int, schema: Json | None = None) -> Writing:
        forms = self._forms(instructions, text, most_tokens)
        if held := self.wire.asking_for_json(schema) if schema else {}:
            forms = [*(form | held for form in forms[:2]), *forms]
        reply = self.wire.reply(self._answer(forms))
        # llama.cpp calls a response complete even when it stopped at the cap.
        if reply is None or reply.capped or reply.reply_tokens >= most_tokens:
            raise Unusable("the model's answer was cut off" if reply else "the model's call failed")
        written = "".join(self.wire.read(message).content.text for message in reply.messages)
        return Writing(written, reply.prompt_tokens or 0, reply.reply_tokens)

    def _forms(self, instructions: str, text: str, most_tokens: int) -> list[Json]:
        """Return the ways to ask, each plainer than the last. Some templates take no system text."""
        carried = {field: self.terms[field] for field in _CARRIED if field in self.terms}
        asks = (
            self.wire.ask(self.model, instructions, text),
            self.wire.ask(self.model, None, f"{instructions}\n\n{text}"),
        )
        names = self.wire.cap_names(self.terms, self.host)
        return [self.wire.with_cap(carried | ask, name, most_tokens) for ask in asks for name in names]

    def _answer(self, forms: list[Json]) -> Json:
        """Raise the first error if no form is taken."""
        errors = []
        for number in sorted(range(len(forms)), key=lambda number: number != self.window.forms.get(len(forms))):
            try:
                answer = self.post(forms[number])
            except Exception as error:
                errors.append(error)
                failure = Failure.of(error)
                if not (failure.status and isinstance(self.wire.refusal(failure, forms[number]), Unexplained | Marked)):
                    raise
            else:
                self.window.forms[len(forms)] = number
                return answer
        raise errors[0]


def terms_of(wire: Format, body: Json) -> Json:
    """Return the fields of a request that a scribe follows, without its prompt."""
    return {field: body[field] for field in (*_CARRIED, *wire.cap_fields) if field in body}
