"""Days in the user's zone, dates with no year, and questions about an order or a period."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

NEW_YORK = ZoneInfo("America/New_York")
STEPS = ("sketched the schema", "wrote the importer", "fixed the encoding", "added the tests", "tuned the queries")


def say(alex, text, at):
    alex.user.conversation(f"{at:%j%H}").append([{"role": "user", "content": text}], at=at)
    alex.memory.flush()


def dated(alex, query, now):
    return [hit.text for hit in alex.user.search(query, now=now) if "date: " in hit.why]


def test_days_are_those_of_the_users_zone(person, embedder):
    alex, said = person(embedder=embedder, timezone="America/New_York"), "My appointment is tomorrow."
    say(alex, said, tuesday := datetime(2025, 3, 4, 20, 19, tzinfo=NEW_YORK))
    assert "[Tue 2025-03-04]" in alex.user.recall("When is my appointment?", now=tuesday + timedelta(hours=13)).text
    assert dated(alex, "What did I say yesterday?", tuesday + timedelta(hours=13)) == [said]
    assert dated(alex, "What was on March 5?", tuesday + timedelta(9)) == [said]
    assert dated(alex, "What was on March 6?", tuesday + timedelta(9)) == []


@pytest.mark.parametrize(
    ("said", "period", "is_meant"),
    [
        ("This may be silly, but I like moths.", "in May 2025", False),
        ("This may be silly, but I like moths.", "in May 2024", False),
        ("These 2 may break.", "on 2 May 2025", False),
        ("We get married this May.", "in May 2025", True),
        ("My flight is on March 20.", "on 20 March 2025", True),
        ("My flight is on March 20.", "on 20 March 2024", False),
        ("We moved here on March 20.", "on 20 March 2024", True),
        ("I will graduate in January.", "in January 2026", True),
        ("The exam is on Friday.", "on 14 March 2025", True),
        ("The exam was on Friday.", "on 7 March 2025", True),
    ],
)
def test_a_date_is_read_as_its_sentence_means_it(person, said, period, is_meant):
    alex = person(embedder=None, timezone="UTC")
    say(alex, said, datetime(2025, 3, 10, 12, tzinfo=UTC))
    assert dated(alex, f"What was planned {period}?", datetime(2026, 6, 1, tzinfo=UTC)) == [said] * is_meant


def work(alex, project, step, days_ago, exchanges=1):
    """Hold a conversation about one step of a project, and return its id."""
    texts = [
        text
        for n in range(exchanges)
        for text in (
            f"For the {project} I {step}, part {n}. Any thoughts?",
            f"Good progress on the {project}, part {n}.",
        )
    ]
    return alex.chat(*texts, days_ago=days_ago)[0].id.partition("-")[0]


def conversations(hits):
    return [hit.id.partition("-")[0] for hit in hits]


def test_last_time_is_the_newest_conversation(alex):
    *_, newest = (work(alex, f"{step.split()[-1]} job", step, 20 - n) for n, step in enumerate(STEPS))
    assert conversations(alex.search("What were we doing last time?"))[0] == newest


def test_a_week_is_covered_and_not_only_its_longest_conversation(alex):
    work(alex, "garden plan", STEPS[0], 20, exchanges=8)
    week = {work(alex, f"{step.split()[-1]} job", step, 2 - n / 2, 1 if n else 15) for n, step in enumerate(STEPS[:4])}
    assert set(conversations(alex.recall("What did we work on this week?").hits)) == week


def test_a_summing_up_covers_the_projects_conversations(alex):
    project = set()
    for n, step in enumerate(STEPS):
        project.add(work(alex, "beehive database", step, 60 - 10 * n, 1 if n else 15))
        work(alex, "wedding speech", "tried a new joke", 55 - 10 * n)
    assert set(conversations(alex.search("Sum up what we did on the beehive database.", limit=10))) >= project


def test_a_project_is_picked_up_where_it_was_left(alex):
    for n, step in enumerate(STEPS):
        latest = work(alex, "beehive database", step, 60 - 10 * n)
        work(alex, "wedding speech", "tried a new joke", 55 - 10 * n)
    assert conversations(alex.search("I'm back. Let's continue with the beehive database. What's next?"))[0] == latest
