"""Correcting, dismissing and erasing facts, and moving them between stores."""

import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from apps import App, Wrapped, assistant, texts, user
from traces import Interrupted, stored_bytes

from backstory import AccessDenied, Conflict, Erased, InvalidInput
from backstory.stores import Span, open_store

ALLERGY, OLD, NEW = "I'm allergic to cashews.", "I work at Siemens.", "I just joined Airbus."


class TestCorrections:
    def test_a_quoted_fact_gives_way_for_good(self, alex):
        alex.says("I live in Lyon.", days_ago=60)
        [wrong] = alex.user.profile()
        note = alex.user.remember("Lives in Lille, not Lyon.", replaces=wrong.id)
        alex.says("I live in Lyon.", days_ago=20)
        [fact] = alex.user.profile()
        assert (fact.id, fact.origin, fact.kind, fact.replaced[0].text) == (note.id, "note", "home", wrong.text)
        assert "I live in Lyon." not in alex.user.briefing().text
        assert "Lille" in alex.user.recall("I live in Lyon").text
        again = alex.user.remember("Lives in Nice.", replaces=note.id)
        assert alex.facts() == ["Lives in Nice."]
        assert alex.user.forget(again.id) == Erased(notes=2)
        assert alex.facts() == ["I live in Lyon."]

    @pytest.mark.parametrize("key", ["city", None])
    def test_a_note_keeps_its_key_tags_pin_and_expiry(self, alex, key):
        ends = datetime(2099, 1, 1, tzinfo=UTC)
        first = alex.user.remember("Lives in Lyon.", key=key, tags=["home"], pinned=True, expires=ends)
        second = alex.user.remember("Lives in Lille.", replaces=first.id)
        assert alex.user.notes() == [second]
        assert (second.key, second.tags, second.pinned, second.expires) == (key, ("home",), True, ends)
        assert [earlier.text for earlier in alex.user.profile()[0].replaced] == [first.text]
        assert (alex.prompt("Hi").count("Lille"), "Lyon" in alex.prompt("Hi")) == (1, False)
        third = alex.user.remember("Lives in Nice.", replaces=second.id, pinned=False, tags=[])
        assert (third.pinned, third.tags) == (False, ())
        with pytest.raises(InvalidInput, match="no current note"):
            alex.user.remember("Lives in Metz.", replaces=first.id)

    def test_an_expired_note_leaves(self, alex, monkeypatch):
        alex.user.remember("Is on crutches.", expires=datetime.now(UTC) + timedelta(hours=1))
        assert "crutches" in alex.user.briefing().text
        later = time.time() + 7200
        monkeypatch.setattr(time, "time", lambda: later)
        assert (alex.facts(), alex.user.briefing().text) == ([], "")

    @pytest.mark.parametrize(
        "act", [lambda user, id: user.dismiss(id), lambda user, id: user.remember("x", replaces=id)]
    )
    def test_only_ones_own_facts_can_be_named(self, alex, act):
        alex.says(ALLERGY)
        [fact] = alex.user.profile()
        for id in (fact.id, "nonsense"):
            with pytest.raises(InvalidInput, match="no fact with the id"):
                act(alex.memory.user("sam"), id)
        with pytest.raises(AccessDenied):
            act(alex.memory.user(None), fact.id)
        assert (alex.facts(), alex.memory.user("sam").notes()) == ([ALLERGY], [])


def test_a_dismissed_fact_stays_out_and_its_message_stays(person, durable_url, fake):
    alex = person(durable_url)
    chat = alex.chat(
        f"{ALLERGY} I live in Leeds.",
        "So no cashews for you, and I will keep to shops that are in and around Leeds from now on.",
    )
    app = App(alex.memory, Wrapped(fake), "chat")
    app.say("Hello")
    assert ALLERGY in app.prompt
    person(durable_url).user.dismiss(alex.user.profile()[0].id)
    app.say("Hello again")
    assert ALLERGY not in app.prompt
    alex.says(ALLERGY, days_ago=0)
    assert alex.facts() == ["I live in Leeds."]
    assert "cashews" not in alex.user.briefing().text
    assert ALLERGY in texts(chat)[0]


ERASURES = {
    "entry": lambda user, chat: user.forget(chat.entries()[0].id),
    "fact": lambda user, chat: user.forget(user.profile()[0].id),
    "conversation": lambda user, chat: chat.erase(),
    "speaker": lambda user, chat: user.erase(speaker="Ann"),
    "user": lambda user, chat: user.erase(),
}


class TestErasure:
    @pytest.mark.parametrize("reach", ERASURES)
    def test_it_reaches_the_profile_and_every_briefing(self, person, durable_url, fake, reach):
        alex, other = person(durable_url), person(durable_url)
        chat = alex.chat(ALLERGY, "Noted.", speaker="Ann")
        apps = [App(alex.memory, Wrapped(fake), "chat", conversation=name) for name in ("c", None)]
        for app in apps:
            app.say("Hello")
            assert ALLERGY in app.prompt
        alex.memory.flush()
        assert ERASURES[reach](other.user, other.user.conversation(chat.id))
        with closing(open_store(durable_url)) as store:
            rows = [row for name, _ in store.shelves("") for row in store.read(name, spans=[Span("", "~")]).spans[0]]
        assert [key for key, _, _ in rows if key.startswith("facts/")] == []
        assert b"cashews" not in stored_bytes(durable_url)
        for app, reply in zip(apps, ("reply 1", "reply 2"), strict=True):
            app.say([user("Hello"), assistant(reply), user("Go on")])
            assert "cashews" not in app.prompt
        assert (alex.facts(), "cashews" in alex.user.briefing().text) == ([], False)

    def test_a_summary_in_a_briefing_goes_with_any_message_that_it_covers(self, alex, fake):
        chat = alex.chat("First", "Yes", "My PIN is 4471", "Noted", "Last", "Bye")
        chat.compact(chat.load(), "Their PIN is 4471.", "mine")
        app = App(alex.memory, Wrapped(fake), "chat")
        app.say("Hello")
        assert "Their PIN is 4471." in app.prompt
        fake.respond = lambda request: (alex.user.forget(chat.entries()[1].id), "It is 4471")[1]
        with pytest.raises(Conflict):
            app.say("Hello?")
        fake.respond = lambda request: "Yes?"
        app.say("Hello again")
        assert "Their PIN" not in app.prompt

    def test_a_turn_does_not_outlast_a_fact_that_it_was_briefed_with(self, alex):
        [entry] = alex.says(ALLERGY)
        with alex.user.conversation("c").turn("Hello") as turn:
            alex.user.forget(entry)
            with pytest.raises(Conflict):
                turn.finish("No cashews, then.")

    def test_facts_that_were_being_read_do_not_land_after_it(self, person, durable_url):
        store, other = Interrupted(durable_url), person(durable_url, recall=False)
        [entry] = other.says(ALLERGY)
        store.when, store.before = lambda commit: "profile-changed" in commit.puts, lambda: other.user.forget(entry)
        assert person(store).facts() == []
        assert store.when is None

    def test_what_an_erased_fact_replaced_is_current_again(self, alex):
        alex.says(OLD, days_ago=100)
        [entry] = alex.says(NEW)
        assert alex.facts() == [NEW]
        alex.user.forget(entry)
        assert alex.facts() == [OLD]

    def test_a_fact_goes_when_its_message_is_set_aside_and_returns_with_it(self, alex):
        chat = alex.chat("Hello", "Hi", ALLERGY, "Noted.")
        assert alex.facts() == [ALLERGY]
        chat.append([user("I'm allergic to walnuts."), assistant("Noted.")], after=2)
        assert alex.facts() == ["I'm allergic to walnuts."]
        chat.append("Go on", after=4)
        assert alex.facts() == [ALLERGY]


class TestExistingHistory:
    def test_an_export_carries_corrections_dismissals_and_briefings(self, person, tmp_path, fake):
        alex, moved = person(), person("memory://")
        alex.says(ALLERGY, "I live in Lyon.", "I have two cats.")
        by_kind = {fact.kind: fact.id for fact in alex.user.profile()}
        alex.user.dismiss(by_kind["household"])
        alex.user.remember("Lives in Lille.", replaces=by_kind["home"])
        app = App(alex.memory, Wrapped(fake), "chat", timezone="Asia/Tokyo")
        app.say("Hello")
        alex.user.export(tmp_path / "alex.jsonl")
        tenant = moved.memory.namespace("tenant")
        tenant.user("alex").import_(tmp_path / "alex.jsonl")
        assert [fact.text for fact in tenant.user("alex").profile()] == alex.facts() == [ALLERGY, "Lives in Lille."]
        app.but(memory=tenant).say("Go on")
        assert app.turns[-1].extends(app.turns[0])

    def test_what_was_stored_with_recall_off_is_in_the_first_briefing(self, person, store_url):
        store = open_store(store_url)
        person(store, recall=False).says(ALLERGY)
        assert [hit.why for hit in person(store).user.briefing().hits] == ["a lasting fact: health"]

    def test_what_was_read_by_words_is_read_again_with_the_encoder(self, person):
        said = [
            "Peanuts close my throat in minutes.",
            "The lamotrigine makes my hands shake.",
            "My knees gave up years ago.",
        ]
        said += ["Pixel 8 here.", "Our two dachshunds ate the remote.", ALLERGY]
        plain, fresh = person(embedder=None), person("memory://")
        for each in (plain, fresh):
            each.says(*said)
        assert plain.facts() != fresh.facts()
        assert person().facts() == fresh.facts()
