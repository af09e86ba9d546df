"""The arguments of `Memory` that shape its turns, checked."""

from dataclasses import dataclass
from typing import Any

from backstory import limits, zones
from backstory.briefing.learning.service import LearnSetting
from backstory.compaction.summarizers import SummarizeSetting
from backstory.errors import InvalidInput
from backstory.recall.text.language import check_language


@dataclass(frozen=True, kw_only=True)
class Settings:
    context_tokens: int
    summarize: SummarizeSetting
    learn: LearnSetting
    recall: bool
    recall_tokens: int
    briefing_tokens: int
    recall_timeout: float
    timezone: str | None
    language: str
    embedder: Any

    def __post_init__(self) -> None:
        summarize, timeout = self.summarize, self.recall_timeout
        if not (summarize is None or summarize is False or callable(summarize)):
            limits.checked_text(summarize, "summariser (a model's name, a function, False or None)")
        limits.check_not_async(summarize, "summarize")
        if not (isinstance(self.learn, bool) or callable(self.learn)):
            limits.checked_text(self.learn, "learner (True, False, a model's name or a function)")
        limits.check_not_async(self.learn, "learn")
        if self.learn and not self.recall:
            raise InvalidInput("`learn` keeps the profile, which `recall=False` turns off.")
        if not isinstance(timeout, int | float) or not 0 < timeout <= 3600:
            raise InvalidInput(f"`recall_timeout` must be seconds, above 0 and up to 3600, not {timeout!r}.")
        check_language(self.language)
        limits.checked_count(self.context_tokens, "context_tokens", 1)
        limits.checked_count(self.recall_tokens, "recall_tokens")
        limits.checked_count(self.briefing_tokens, "briefing_tokens")
        if self.timezone is not None:
            zones.check(self.timezone)
