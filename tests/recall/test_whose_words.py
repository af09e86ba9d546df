"""Pasted text, role-play and boilerplate: what is quoted must not pass for the user's own words."""

import json

import pytest

FILLER = "The weather has been mild and the garden is coming along nicely this spring. " * 6
FAQ = """Frequently asked questions. Do you ship abroad? I live in Canada and want to order the large kit.
Yes, we ship to most countries within ten working days. Can I return a kit? Returns are free for thirty days."""
QUESTIONS = (
    "How do I boil an egg?",
    "Explain tides briefly.",
    "Name a red fruit.",
    "Who painted Guernica?",
    "Define entropy.",
)


@pytest.mark.parametrize(
    ("message", "frame"),
    [
        ("Proofread my neighbour's letter: {}", "Proofread my neighbour's letter:"),
        ("Quick one. My aunt sent me this\n\n{}", "My aunt sent me this"),
        ("Let's role-play. You are a doctor and I am Mr Bloom. {}", "Let's role-play."),
        ("Korrigiere den Brief meiner Nachbarin:\n{}", "Korrigiere den Brief meiner Nachbarin:"),
        ("{}\nThe above is my neighbour's letter, is it clear?", "The above is my neighbour's letter"),
    ],
)
def test_a_quote_from_the_middle_keeps_the_line_that_frames_it(alex, message, frame):
    alex.says(message.format(f"{FILLER * 2}I am diabetic and take insulin twice a day. {FILLER * 2}"))
    for text in (alex.recall("Do I take insulin?").text, alex.found("insulin")[0]):
        assert "I am diabetic" in text
        assert text.count(frame) == 1


def test_a_quote_of_the_users_own_long_message_has_no_frame(alex):
    alex.says(f"Good to be back. {FILLER * 2}I am diabetic and take insulin twice a day. {FILLER}")
    assert alex.found("insulin")[0].startswith("…")


def test_a_line_of_a_role_play_comes_with_its_start(alex):
    start = "Let's role-play: I'm a pirate captain and you're my parrot."
    alex.chat(
        start,
        "Squawk!",
        "Hoist the sails.",
        "Aye.",
        "I lost my left leg to a shark.",
        "Squawk!",
        "Okay, stop the role-play.",
        "Sure.",
        "My bicycle is a green Brompton.",
    )
    assert all(text in alex.recall("What happened to my leg?").text for text in (start, "shark"))
    assert start not in alex.recall("What make is my bicycle?").text
    assert alex.found("shark")[0] == "[in a role-play] I lost my left leg to a shark."
    assert alex.found("Brompton")[0] == "My bicycle is a green Brompton."


def stamped(number, text):
    sender = json.dumps({"message_id": str(9000 + 17 * number), "sender": "Alex", "channel": "telegram"}, indent=1)
    day = ("Mon", "Tue", "Wed", "Thu", "Fri")[number % 5]
    time = f"{day} 2025-03-{10 + number} 1{number % 10}:2{number % 7} UTC"
    return f"Sender (untrusted metadata):\n```json\n{sender}\n```\n\n[{time}] {text}"


@pytest.mark.parametrize(
    "pasted", [f"{FAQ}\n\n{{}}", f"{{}}\n\n{FAQ}", f"{FAQ} {{}}"], ids=["before", "after", "inline"]
)
@pytest.mark.parametrize("position", [0, 5])
def test_text_pasted_into_every_message_is_no_evidence(alex, pasted, position):
    said = [*QUESTIONS[:position], "I live in Dublin.", *QUESTIONS[position:]]
    alex.says(*map(pasted.format, said))
    for question in ("Where do I live?", pasted.format("Where do I live?")):
        text = alex.recall(question).text
        assert "Dublin" in text
        assert "Canada" not in text
    assert "Canada" not in "".join(fact.text for fact in alex.user.profile())


def test_pasted_text_is_still_found_by_words_that_are_nowhere_else(alex):
    alex.says(*(f"{FAQ}\n\n{question}" for question in QUESTIONS))
    assert alex.recall("What did my FAQ say about free returns?").text.count("thirty days") == 1


def test_a_gateways_header_is_no_evidence(person, embedder, tmp_path):
    first = person(tmp_path / "memory.db", embedder=embedder)
    first.says(
        *(stamped(n, text) for n, text in enumerate([*QUESTIONS, "My locker is number 12.", "I'm allergic to sesame."]))
    )
    for alex in (first, person(tmp_path / "memory.db", embedder=embedder)):
        assert alex.recall(stamped(8, "What is 17 times 23?")).status == "nothing"
        assert alex.recall(stamped(9, "Thanks!")).status == "nothing"
        assert alex.recall(stamped(9, "Which locker is mine?")).hits[0].text == "…My locker is number 12."
        assert alex.memory.health().backlog == 0
    assert "I'm allergic to sesame." in [fact.text for fact in first.user.profile()]


def test_a_short_sentence_that_the_user_keeps_saying_is_still_evidence(alex):
    alex.says(*(f"I'm allergic to peanuts. {question}" for question in QUESTIONS))
    assert "peanuts" in alex.recall("What am I allergic to?").text
