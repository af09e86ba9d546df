"""The habits that some hosts and models are known to have. They are followed up front, to spare a refusal."""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlsplit

_OPENAI = ("openai.com", "azure.com")
_MISTRAL = ("mistral.ai",)
_ALTERNATING_MODELS = re.compile("(?i)gemma|stral|mixtral")


class Host(NamedTuple):
    refuses_other_fields: bool  # on a message, even those of its own answers
    wants_alternation: bool
    takes_the_new_cap: bool  # elsewhere `max_completion_tokens` may be refused or ignored
    may_cut_silently: bool
    may_store: bool  # a chat call that does not say `store=False`


@lru_cache(256)
def host_of(endpoint: str, model: str) -> Host:
    name = "." + (urlsplit(endpoint).hostname or "")

    def is_one_of(*domains: str) -> bool:
        return name.endswith(tuple("." + domain for domain in domains))

    return Host(
        refuses_other_fields=is_one_of("groq.com", *_MISTRAL),
        wants_alternation=is_one_of(*_MISTRAL) or bool(_ALTERNATING_MODELS.search(model)),
        takes_the_new_cap=is_one_of(*_OPENAI),
        may_cut_silently=not is_one_of("groq.com", "googleapis.com", *_OPENAI, *_MISTRAL),
        may_store=is_one_of(*_OPENAI),
    )
