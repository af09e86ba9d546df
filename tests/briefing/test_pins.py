"""A pin puts a thing in every prompt, and goes with it."""

import pytest
from apps import App, Wrapped

from backstory import InvalidInput


def is_shown(memory, fake, text):
    app = App(memory, Wrapped(fake), "chat", user="alex", conversation="new", save=False)
    app.say("What is 17 times 23?")
    return text in app.prompt


@pytest.mark.parametrize("end", ["unpin", "forget"])
@pytest.mark.parametrize("kind", ["note", "entry"])
def test_a_pin_lasts_until_it_or_its_source_goes(open_memory, fake, tmp_path, kind, end):
    alex, text = (memory := open_memory(briefing_tokens=0)).user("alex"), "The gate is painted blue"
    source = alex.remember(text, key="gate") if kind == "note" else alex.conversation("c").append(text)[0]
    assert not is_shown(memory, fake, text)
    alex.pin(source.id)
    alex.export(path := tmp_path / "alex.jsonl")
    (moved := open_memory("memory://", briefing_tokens=0)).user("alex").import_(path)
    assert (is_shown(memory, fake, text), is_shown(moved, fake, text)) == (True, True)
    getattr(alex, end)(source.id)
    assert not is_shown(memory, fake, text)


def test_another_users_message_cannot_be_pinned(memory):
    [entry] = memory.user("sam").conversation("c").append("A secret")
    with pytest.raises(InvalidInput):
        memory.user("alex").pin(entry.id)
