"""The stated limits, and text that databases and tokenizers are known to trip over."""

import pytest
from apps import App, Wrapped, texts, user

from backstory import InvalidInput, limits
from backstory.testing import Call, Reply


def nested(depth):
    value = "core"
    for _ in range(depth):
        value = [value]
    return value


def text_message(size):
    return user("x" * (size - len('{"role":"user","content":""}')))


# Each takes a size, and is given the limit and then one more.
LIMITS = {
    "user id": (limits.ID_CHARACTERS, lambda alex, n: alex.memory.user("é" * n).remember("x")),
    "namespace": (limits.ID_CHARACTERS, lambda alex, n: alex.memory.namespace("é" * n).user("a").remember("x")),
    "conversation id": (limits.ID_CHARACTERS, lambda alex, n: alex.conversation("é" * n).append("x")),
    "speaker": (limits.ID_CHARACTERS, lambda alex, n: alex.conversation("c").append("x", speaker="é" * n)),
    "key": (limits.ID_CHARACTERS, lambda alex, n: alex.remember("x", key="é" * n)),
    "tag": (limits.ID_CHARACTERS, lambda alex, n: alex.remember("x", tags=["é" * n])),
    "tags": (limits.TAGS, lambda alex, n: alex.remember("x", tags=map(str, range(n)))),
    "note": (limits.NOTE_CHARACTERS, lambda alex, n: alex.remember("é" * n)),
    "pinned": (limits.PINNED_CHARACTERS, lambda alex, n: alex.remember("é" * n, pinned=True)),
    "title": (limits.TITLE_CHARACTERS, lambda alex, n: alex.conversation("c").update(title="é" * n)),
    "metadata": (limits.METADATA_BYTES, lambda alex, n: alex.conversation("c").update(metadata={"": "x" * (n - 7)})),
    "message": (limits.MESSAGE_BYTES, lambda alex, n: alex.conversation("c").append(text_message(n))),
    "nested": (limits.JSON_DEPTH, lambda alex, n: alex.conversation("c").append(user("x") | {"more": nested(n - 1)})),
}


@pytest.mark.parametrize("what", LIMITS)
def test_each_limit_can_be_reached_and_not_passed(open_memory, what):
    (limit, write), memory = LIMITS[what], open_memory("memory://", recall=False)
    alex = memory.user("alex")
    alex.memory = memory
    with pytest.raises(InvalidInput, match=rf"{what}.* {limit:,}"):
        write(alex, limit + 1)
    assert memory.users() == []
    write(alex, limit)


def test_the_number_of_pinned_notes_is_limited(memory):
    for _ in range(limits.PINNED_NOTES):
        memory.user("alex").remember("x", pinned=True)
    with pytest.raises(InvalidInput, match="pinned notes"):
        memory.user("alex").remember("x", pinned=True)


@pytest.mark.parametrize("conversation", ["c", None])
def test_a_turn_past_a_limit_is_refused_before_the_model_is_called(wrapped, conversation):
    app, long_id = wrapped.but(conversation=conversation), "x" * (limits.ID_CHARACTERS + 1)
    for scope in ("user", "conversation", "speaker"):
        with pytest.raises(InvalidInput, match="limit is 512"):
            app.but(**{scope: long_id}).say("Hello")
    for message, cause in [
        (app.image("Look", "A" * limits.MESSAGE_BYTES), "bytes as JSON"),
        (user("x") | {"more": nested(limits.JSON_DEPTH)}, "levels deep"),
        (user("half an emoji: \ud83d"), "surrogate"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            app.say([message])
    assert app.fake.requests == app.memory.users() == []


def test_nesting_that_would_overflow_the_stack_is_refused(memory):
    chat, loop = memory.user("alex").conversation("c"), user("x")
    loop["itself"] = loop
    for message in (loop, user("x") | {"more": nested(100_000)}):
        for act in (chat.append, chat.turn):
            with pytest.raises(InvalidInput, match="levels deep"):
                act(message)


def test_a_large_image_fits_every_store(open_memory, durable_url, fake):
    app = App(open_memory(durable_url), Wrapped(fake), "chat")
    message = app.image("Look", "A" * (limits.MESSAGE_BYTES - 200))
    app.chat.append(message)
    assert app.chat.entries()[0].message == message


@pytest.mark.parametrize(
    "odd",
    ["nul\0byte", "<|endoftext|> [SEP] <|im_start|>", "'; DROP TABLE items; -- {slot} %s *", "👩‍👩‍👧\u2028\uffff"],
)
def test_odd_text_round_trips_in_messages_arguments_ids_and_queries(open_memory, durable_url, fake, odd):
    memory = open_memory(durable_url).namespace(odd)
    app = App(memory, Wrapped(fake), "chat", user=odd, conversation=odd, speaker=odd)
    fake.script(Reply(odd, [Call("look", {odd: odd}, id=odd)]), odd)
    call = app.say(f"walnuts {odd}")
    app.say(app.results(call, odd))
    app.chat.update(title=odd, metadata={odd: odd})
    note = memory.user(odd).remember(odd, key=odd, tags=[odd])

    app = app.but(open_memory(durable_url).namespace(odd))
    app.say("Go on")
    assert texts(app.chat) == [f"walnuts {odd}", odd, odd, odd, "Go on", "reply 1"]
    assert (app.chat.entries()[0].speaker, app.chat.entries()[1].message) == (odd, call[0])
    [info] = (owner := app.memory.user(odd)).conversations()
    assert (app.memory.users(), owner.notes(), info.id, info.title, info.metadata) == (
        [odd],
        [note],
        odd,
        odd,
        {odd: odd},
    )
    assert f"walnuts {odd}" in [hit.text for hit in owner.search(f"walnuts {odd}")]
    assert owner.recall(odd).status != "failed"


def test_half_an_emoji_is_refused_from_the_caller_and_mended_from_the_model(open_memory, durable_url, fake, format):
    app, half = App(open_memory(durable_url), Wrapped(fake), format), "walnuts \ud83d"
    alex = app.memory.user("alex")
    for act in (app.memory.user, alex.conversation, alex.remember, alex.forget, app.chat.append):
        with pytest.raises(InvalidInput, match="surrogate"):
            act(half)
    fake.script(Reply(half, [Call("look", {"for": half})]))
    app.say(app.results(app.say("I like walnuts")))
    app.say("Go on")
    assert "walnuts \ufffd" in texts(app.chat)
    assert alex.search(half)
    assert fake.refusals == []
