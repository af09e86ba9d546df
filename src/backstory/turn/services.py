"""What turns share within a process. The engine makes these."""

from dataclasses import dataclass

from backstory.compaction.compactor import Compactor
from backstory.compaction.summarizers import SummarizeSetting
from backstory.compaction.windows import Windows
from backstory.events import Events
from backstory.ledger.conversations.threads import Threads
from backstory.recall.service import Recaller
from backstory.turn.load import Tails


@dataclass(frozen=True, slots=True)
class Services:
    events: Events
    tails: Tails
    threads: Threads
    windows: Windows
    recaller: Recaller | None  # None if recall is off
    recall_tokens: int
    compactor: Compactor
    summarize: SummarizeSetting
