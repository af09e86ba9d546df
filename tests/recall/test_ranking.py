"""What is found, and in which order."""

import random
from datetime import timedelta

import pytest

FACTS = (
    "My name is Odalys.",
    "I'm allergic to peanuts.",
    "My address is 7 Quince Lane, Derby.",
    "I ordered a kettle and two mugs on Sunday.",
    "In the meeting we agreed to hire a designer.",
)


@pytest.mark.parametrize("others", [0, 1, 60])
@pytest.mark.parametrize(
    ("fact", "message"),
    [
        (FACTS[0], "What's my name?"),
        (FACTS[0], "Who am I?"),
        (FACTS[1], "Suggest a snack for the flight"),
        (FACTS[2], "Hi, what's my address?"),
        (FACTS[3], "History of my orders?"),
        (FACTS[4], "Notes from last meeting?"),
    ],
)
def test_a_fact_comes_back_from_a_history_of_any_length(alex, chatter, others, fact, message):
    alex.chat(fact, "Noted.", *chatter[: 2 * others])
    assert f"user: {fact}" in alex.recall(message).text


def test_one_message_is_enough(alex):
    alex.chat(FACTS[0])
    assert alex.found("What's my name?") == [FACTS[0]]


@pytest.mark.parametrize("message", ["thanks!", "ok", "Hello", "Hi there, good morning!", "OK, thank you 👍", "谢谢"])
def test_small_talk_is_skipped(person, message):
    alex = person(embedder=None)
    alex.says(message)
    assert alex.recall(message).status == "skipped"


@pytest.mark.parametrize("message", ["ok, and the rent?", "Thanks, Hilda", "history", "Hello Kitty", "42", "no nuts"])
def test_a_greeting_with_anything_more_is_searched(person, message):
    assert person(embedder=None).recall(message).status == "nothing"


def test_facts_are_found_among_heartbeats_and_arithmetic_recalls_nothing(alex):
    noise = ["heartbeat", "HEARTBEAT_OK", "Hello", "Hi! How can I help?"] * 25
    alex.chat(*noise[:40], FACTS[0], "Noted.", *noise[40:70], FACTS[1], "Noted.", FACTS[2], "Noted.", *noise[70:])
    for fact, question in zip(FACTS, ("What is my name?", "What am I allergic to?", "My address?"), strict=False):
        assert alex.found(question)[0] == fact
        assert "heartbeat" not in alex.recall(question).text.lower()
    assert alex.recall("What is 17 times 23?").status == "nothing"


def test_keywords_return_no_filler(person):
    alex = person(embedder=None)
    alex.chat(*FACTS, roles=["user"])
    assert alex.found("kettle") == [FACTS[3]]
    assert alex.found("zeppelin") == []


def test_meaning_finds_what_shares_no_word(person, chatter):
    alex = person()
    alex.chat(*chatter)
    alex.says("The landlord wants another 200 a month from January.", *FACTS)
    hit = alex.search("Is my rent going up?")[0]
    assert "landlord" in hit.text
    assert hit.why == "similar meaning"


@pytest.mark.parametrize("question_first", [False, True])
def test_a_question_beside_pasted_logs_drives_the_search(alex, question_first):
    logs = "\n".join(f"2025-06-01T10:{n % 60:02}:07Z WARN worker-{n} retry queue=mail timeout=30s" for n in range(85))
    alex.says("The mail worker logs a retry warning when its queue hits a timeout.", *FACTS)
    parts = [logs, "By the way, what is my address?"]
    assert alex.found("\n".join(reversed(parts) if question_first else parts))[0] == FACTS[2]


@pytest.mark.parametrize("query", ['"', "it's \"x", "*", "a/b\\c", "AND", "x NEAR/3 y", "(", "", "  ", "\0", "[CLS]"])
def test_any_text_is_a_query(alex, query):
    alex.says(*FACTS[:2], f"odd {query} text")
    assert all(0 <= hit.score <= 1 for hit in alex.search(query))
    assert alex.found(f"odd {query}")[0] == f"odd {query} text"
    assert alex.recall(query).status != "failed"


def test_the_users_words_outrank_the_assistants_echo(alex):
    alex.chat("My sister lives in Tallinn.", "Got it, your sister lives in Tallinn.")
    assert alex.found("Where does my sister live?")[0] == "My sister lives in Tallinn."
    assert alex.recall("Where does my sister live?").text.count("Tallinn") == 1


def test_what_the_assistant_said_is_found_when_asked_for(alex, chatter):
    alex.chat(*chatter[:20], "Any good wine for fish?", "Try a Picpoul de Pinet, it is crisp and cheap.")
    assert "Picpoul" in alex.recall("Which wine did you recommend for fish?").text


def test_a_query_that_names_a_speaker_prefers_that_speaker(alex):
    texts = ("I keep bees.", "I keep goats.", "Ines, I keep forgetting that.", "Never mind, Ravi.")
    alex.chat(*texts, roles=["user"], names=["Ravi", "Ines"])
    assert alex.found("What does Ines keep?")[0] == "I keep goats."
    assert alex.found("What does Ravi keep?")[0] == "I keep bees."
    assert "said by Ravi" in alex.search("What does Ravi keep?")[0].why


@pytest.mark.parametrize("speaker", ["Ravi", "Ines"])
def test_in_a_group_my_means_the_one_who_asks(person, embedder, speaker):
    events = []
    alex = person(embedder=embedder, on_event=events.append, briefing_tokens=0)
    desks = {"Ravi": "My desk is on floor 2.", "Ines": "My desk is on floor 9."}
    alex.chat(*desks.values(), roles=["user"], names=list(desks))
    with alex.user.turn([{"role": "user", "content": "Where is my desk?"}], speaker=speaker) as turn:
        turn.finish("There.")
    [recalled] = [event for event in events if event.kind == "recalled"]
    assert max(recalled.hits, key=lambda hit: hit.score).text == desks[speaker]


def test_a_follow_up_is_searched_with_the_turn_before(alex):
    alex.says("My second bicycle is a green Brompton.", "The second lecture was cancelled.", *FACTS)
    earlier = [{"role": "user", "content": "What make is my first bicycle?"}, {"role": "assistant", "content": "Trek."}]
    with alex.user.turn([*earlier, {"role": "user", "content": "and the other one?"}], save=False) as turn:
        assert "Brompton" in turn.messages[-1]["content"]
        turn.finish("A Brompton.")


@pytest.mark.parametrize(
    ("when", "days_ago"),
    [
        ("yesterday", 1),
        ("last Friday", 5),
        ("two weeks ago", 14),
        ("in May", 35),
        ("on 3 March", 107),
        ("on 2025-03-03", 107),
        ("on 3/3/2025", 107),
        ("last year", 300),
    ],
)
def test_dates_in_a_query_count_from_now(alex, when, days_ago):
    for days, dish in ((300, "paella"), (107, "ramen"), (35, "goulash"), (14, "tacos"), (5, "curry"), (1, "pie")):
        alex.says(f"I cooked {dish}.", days_ago=days)
    hit = alex.search(f"What did I cook {when}?")[0]
    assert hit.at == alex.now - timedelta(days=days_ago)
    assert "date: " in hit.why


def test_a_date_alone_finds_that_day(alex, chatter):
    alex.chat(*chatter)
    alex.says("The boiler is leaking.", days_ago=1)
    assert alex.found("What did we talk about yesterday?")[0] == "The boiler is leaking."


@pytest.mark.parametrize("date", ["31 February", "99/99/2025", "2025-00-00", "999 years ago", "0 May"])
def test_an_impossible_date_is_just_words(person, date):
    alex = person(embedder=None)
    alex.says("I cooked paella.")
    assert alex.found(f"What did I cook on {date}?") == ["I cooked paella."]


def test_filters_and_expiry(alex):
    day = timedelta(days=1)
    alex.user.remember("The gate code is 11.", tags=["home", "old"], at=alex.now - 9 * day)
    alex.user.remember("The gate code is 22.", tags=["home"], at=alex.now - 5 * day)
    alex.user.remember("The gate code is 33.", at=alex.now - day)
    alex.user.remember("The gate code is 44.", at=alex.now - day, expires=alex.now - day / 2)

    def codes(**options):
        return sorted(text[-3:-1] for text in alex.found("gate code", **options))

    assert codes() == ["11", "22", "33"]
    assert codes(tags=["home"]) == ["11", "22"]
    assert codes(tags=["home", "old"]) == ["11"]
    assert codes(since=alex.now - 5 * day) == ["22", "33"]
    assert codes(since=alex.now - 6 * day, until=alex.now - 2 * day) == ["22"]


def test_tool_output_does_not_crowd_out_the_user(alex):
    messages = [{"role": "user", "content": "My parcel should go to the side door."}]
    for n in range(80):
        call = {"id": f"c{n}", "type": "function", "function": {"name": "track", "arguments": "{}"}}
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": f"c{n}", "content": f'{{"parcel": "PX-{n}", "door": {n}}}'})
    alex.user.conversation("tools").append(messages)
    alex.memory.flush()
    assert "side door" in alex.found("Which door for my parcel?")[0]
    assert '"PX-17"' in alex.found("PX-17")[0]


def test_copies_of_one_text_do_not_hide_another(alex):
    alex.chat("The backup failed at night.", *["backup ok"] * 1500, roles=["user"])
    assert "The backup failed at night." in alex.found("backup", limit=2)


def test_limits_agree_and_scores_fall(alex, chatter):
    alex.chat(*chatter)
    few, many, most = (alex.search("old bridges and canals", limit=limit) for limit in (3, 50, 500))
    assert len(many) > len(few) == 3
    assert few == many[:3]
    assert [hit.score for hit in most] == sorted((hit.score for hit in most), reverse=True)
    assert len({hit.id for hit in most}) == len(most) >= len(many)


def test_an_index_built_step_by_step_ranks_like_one_loaded_cold(person, embedder, chatter, tmp_path):
    rng, warm = random.Random(4), person(tmp_path / "memory.db", embedder=embedder)
    entries = []
    for n, text in enumerate(rng.sample([*chatter, *chatter, *FACTS], 200)):
        message = {"role": rng.choice(["user", "assistant"]), "content": f"{text} {rng.choice(chatter)}"}
        entries += warm.user.conversation(f"chat-{rng.randrange(5)}").append([message], at=warm.now - timedelta(n % 7))
        if n % 20 == 19:
            warm.search("comets")
            warm.user.forget(entries.pop(rng.randrange(len(entries))).id)
    warm.memory.flush()
    cold = person(tmp_path / "memory.db", embedder=embedder)
    for query in ("Who studies comets?", "old clocks yesterday", "Suggest a snack"):
        assert warm.search(query, limit=50) == cold.search(query, limit=50) != []
        assert warm.recall(query) == cold.recall(query)


@pytest.mark.parametrize(
    ("said", "asked"),
    [
        ("Pixel", "Pixle"),
        ("Pixle", "Pixel"),
        ("Kubernetes", "kubernets"),
        ("Okonkwo", "Okonkow"),
        ("Szymanski", "Symanski"),
    ],
)
def test_a_typo_in_a_name_still_matches(alex, said, asked):
    alex.says(f"I had trouble with {said} on Monday.", "I had trouble with the boiler.", "The train was late.")
    assert said in alex.recall(f"What did I say about {asked}?").hits[0].text


@pytest.mark.parametrize(("said", "asked"), [("Maria", "Marta"), ("horse", "house"), ("48213", "48231")])
def test_another_name_word_or_number_is_no_typo(person, said, asked):
    alex = person(embedder=None)
    alex.says(f"It was {said}.")
    assert [hit.why for hit in alex.search(asked) if "words: " in hit.why] == []
