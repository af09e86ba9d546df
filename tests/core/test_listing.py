"""Pages of a user's conversations, while those are updated and erased."""

from datetime import UTC, datetime, timedelta

import pytest

START = datetime(2025, 1, 1, tzinfo=UTC)
CHANGES = {
    "updated": lambda chat: [chat.append("more") for _ in range(2)],
    "retitled": lambda chat: chat.update(title="A title"),
    "erased": lambda chat: chat.erase(),
}


@pytest.mark.parametrize("apart", [0, 60], ids=["at one instant", "a minute apart"])
@pytest.mark.parametrize("change", CHANGES)
def test_pages_neither_repeat_nor_skip_when_a_pages_last_conversation_changes(open_memory, store_url, change, apart):
    alex = open_memory(store_url, recall=False).user("alex")
    for n in range(10):
        alex.conversation(f"c{n}").append("hi", at=START + timedelta(seconds=n * apart))
    listed, page = [], alex.conversations(limit=3)
    while page:
        listed += [info.id for info in page]
        CHANGES[change](alex.conversation(page[-1].id))
        page = alex.conversations(limit=3, before=page[-1])
    assert listed == [f"c{n}" for n in reversed(range(10))]


def test_the_id_of_an_erased_conversation_still_leads_to_the_next_page(memory):
    alex = memory.user("alex")
    for name in "abc":
        alex.conversation(name).append("hi")
    alex.conversation("b").erase()
    assert [info.id for info in alex.conversations(before="b")] == ["a"]
