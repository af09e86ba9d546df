"""The profile follows the language of what is said."""

import pytest

from backstory.recall.embed.encoder import DEFAULT

pytestmark = pytest.mark.usefixtures("multilingual")

TALK = {
    "es": ("Soy alérgica a los anacardos.", "Hazme un resumen de este artículo.", "Mi vecino es diabético."),
    "de": ("Ich sitze im Rollstuhl.", "Wie spät ist es in Lima?", "Übersetze ins Englische: Ich bin schwanger."),
    "ja": ("私はそばアレルギーです。", "このメールをもっと短くしてください。", "もし医者だったら、何をするかな。"),
    "zh": ("我有糖尿病。", "帮我写一首关于秋天的诗。", "今天有点累。"),
    "ru": ("Я не ем мясо уже десять лет.", "Объясни, как работает радуга.", "Перепиши этот абзац короче."),
}


@pytest.mark.parametrize("language", TALK)
def test_a_lasting_fact_is_briefed_and_other_talk_is_no_fact(alex, language):
    fact, *others = TALK[language]
    alex.says(fact, *others, days_ago=200)
    alex.chatters()
    assert alex.facts() == [fact]
    assert fact in alex.prompt("Hi!")


def test_one_user_may_switch_language(alex):
    facts = {"I live in Leeds.", *(said[0] for said in TALK.values())}
    alex.says(*facts)
    assert set(alex.facts()) == facts


def test_a_denial_is_not_the_same_fact_said_again(alex):
    alex.says("Ich bin Veganerin.", days_ago=90)
    alex.says("Ich bin nicht mehr Veganerin.")
    assert "nicht mehr" in alex.user.briefing().text
    assert all(len(fact.sources) == 1 for fact in alex.user.profile())


@pytest.mark.parametrize("embedder", ["default", DEFAULT, None])
def test_a_language_that_no_model_reads_leaves_the_rest_of_the_profile(person, embedder):
    alex = person(embedder=embedder)
    alex.says("I'm allergic to cashews.", "Ninapenda kunywa kahawa kila asubuhi.")
    assert alex.facts() == ["I'm allergic to cashews."]


@pytest.mark.parametrize(
    "said", ["Ich bin Lehrerin und wohne in Köln.", "Me llamo Ana, soy enfermera y vivo en Sevilla."]
)
def test_several_facts_in_one_sentence_are_the_users_own(alex, said):
    alex.says(said)
    assert alex.facts() == [said]
