"""Other scripts, other languages, and words that are not words."""

import os
import subprocess
import sys

import pytest
from huggingface_hub.constants import HF_HUB_CACHE

from backstory import InvalidInput, Memory
from backstory.recall.embed.encoder import DEFAULT

pytestmark = pytest.mark.usefixtures("multilingual")

CASES = [
    ("我上个月搬到了杭州，现在住在西湖附近。", "杭州"),
    ("我养了一只猫，它很胖。", "猫"),
    ("我对花生过敏。", "我对什么过敏？"),
    ("来週は京都へ出張する予定です。", "出張はどこですか"),
    ("毎朝コーヒーを飲みます。", "コーヒー"),
    ("저는 부산에서 태어났어요.", "부산"),
    ("ฉันชอบกินข้าวผัดมากที่สุด", "ข้าวผัด"),
    ("मेरी बहन दिल्ली में रहती है", "दिल्ली"),
    ("Моя собака боится грозы.", "Чего боится моя собака?"),
    ("Mi hermana vive en Málaga.", "¿Dónde vive mi hermana?"),
    ("We met at the Café Zürich.", "cafe zurich"),
    ("I renamed it to load_user_profile today.", "load_user_profile"),
    ("The crash is in parseInvoiceTotal.", "invoice total"),
    ("My settings are in /etc/heron/main.toml now.", "/etc/heron/main.toml"),
    ("My order is ORD-48213-B.", "ORD-48213-B"),
    ("The other parcel is #99120.", "99120"),
]
DECOYS = ("I load the profile of each user.", "My order is ORD-48214-B.", "My settings were in /etc/main/heron.toml.")


def test_words_are_found_inside_sentences_of_any_script(alex):
    alex.says(*(text for text, _ in CASES), *DECOYS)
    assert [alex.found(query)[:1] for _, query in CASES] == [[text] for text, _ in CASES]
    assert [query for text, query in CASES if text not in alex.recall(query).text] == []


@pytest.mark.parametrize(
    ("text", "question", "unrelated"),
    [
        ("Ich heiße Jörg und habe zwei Katzen.", "Habe ich eine Katze?", "Wie tief ist der Bodensee?"),
        ("J'ai vendu mes chevaux.", "Où est mon cheval ?", "Quelle est la racine de seize ?"),
        ("У меня аллергия на клубнику.", "Мне можно торт с клубникой?", "Какая высота у Эвереста?"),
        ("我的名字叫王芳。", "我叫什么名字？", "地球的半径是多少？"),
        ("Ninapenda kunywa kahawa kila asubuhi.", "kahawa", "Mlima mrefu zaidi duniani ni upi?"),
    ],
)
def test_stems_and_stop_words_follow_the_text(alex, text, question, unrelated):
    alex.says(text, "My bicycle has a flat tyre.")
    assert text in alex.recall(question).text
    assert alex.recall(unrelated).status == "nothing"


def test_a_word_too_short_to_tell_finds_its_other_forms(alex):
    alex.says("Wir haben die alten Fahrräder in den Garagen gelassen.", "My bicycle has a flat tyre.")
    assert "Fahrräder" in alex.found("Fahrrad")[0]


def test_the_setting_decides_for_a_text_too_short_to_tell(person):
    english, german = person(embedder=None), person(embedder=None, language="de-AT")
    for alex in (english, german):
        alex.says("Hunden")
    assert (english.found("Hund"), german.found("Hund")) == ([], ["Hunden"])


@pytest.mark.parametrize("greeting", ["Vielen Dank!", "Спасибо!", "¡Buenos días!", "ありがとうございます"])
def test_a_greeting_in_any_language_is_not_searched(person, greeting):
    assert person(embedder=None).recall(greeting).status == "skipped"


@pytest.mark.parametrize(
    ("text", "question"),
    [
        ("房东说从一月起每个月要多交两百块。", "我的租金是不是涨了？"),
        ("Mi casero quiere doscientos euros más al mes desde enero.", "Is my rent going up?"),
        ("The landlord wants another 200 a month from January.", "Wird meine Miete teurer?"),
    ],
)
def test_meaning_is_found_in_any_language_and_across_two(person, text, question):
    alex = person()
    alex.says(text, "我周末喜欢去爬山。", "Mi hermana toca el violín en una orquesta.", "Taxes are due.", "It rained.")
    assert alex.found(question)[0] == text


@pytest.mark.parametrize(
    "question", ["¿De qué hablamos ayer?", "Worüber haben wir gestern gesprochen?", "我们昨天聊了什么？"]
)
def test_a_day_is_understood_in_other_languages(alex, question):
    for days_ago, text in ((9, "Fix the gutter."), (1, "Name the puppy."), (0.1, "Price the tiles.")):
        alex.says(text, days_ago=days_ago)
    assert alex.found(question)[0] == "Name the puppy."


def run_with_only_the_english_encoder(tmp_path, program):
    """Run it offline, where an attempt to fetch the other encoder shows as an event."""
    folder = f"models--{DEFAULT.replace('/', '--')}"
    (tmp_path / folder).symlink_to(f"{HF_HUB_CACHE}/{folder}")
    start = """
import backstory
events = []
memory = backstory.Memory("memory://", recall_timeout=60, on_event=events.append)
alex = memory.user("alex")
def chat(*texts):
    messages = [{"role": role, "content": text} for role, text in zip(("user", "assistant"), texts)]
    alex.conversation(texts[0][:9]).append(messages)
    memory.flush()
"""
    environment = os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    done = subprocess.run([sys.executable, "-c", start + program], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_someone_who_writes_only_english_fetches_nothing_more(tmp_path):
    program = """
chat("How do I say good morning in Japanese?", "おはようございます。丁寧な言い方です。")
for text in ("pico de gallo", "Tour de France", "kubectl apply -f deploy.yaml", "plz hlep", "At the Café Zürich."):
    chat(text)
    alex.recall(text)
assert not [event for event in events if isinstance(event, backstory.Degraded)], events
assert memory.health().backlog == 0
"""
    run_with_only_the_english_encoder(tmp_path, program)


def test_without_the_second_encoder_its_languages_have_keywords_and_english_loses_nothing(tmp_path):
    program = """
chat("У меня аллергия на клубнику.")
chat("The landlord wants another 200 a month from January.")
assert "клубнику" in alex.recall("Мне можно торт с клубникой?").text
assert alex.search("Is my rent going up?")[0].why == "similar meaning"
assert [event.part for event in events if isinstance(event, backstory.Degraded)] == ["encoder"]
assert memory.health().backlog == 1
"""
    run_with_only_the_english_encoder(tmp_path, program)


@pytest.mark.timeout(20)  # quadratic time would take minutes
def test_a_long_run_of_combining_marks_is_no_burden(person):
    alex = person(embedder=None)
    alex.says("zalgo e" + "\u0315\u0301\u0316" * 300_000)
    assert len(alex.search("zalgo")) == 1


@pytest.mark.parametrize("language", ["", "english please", 7, None])
def test_a_language_must_be_a_code(language):
    with pytest.raises(InvalidInput, match="language"):
        Memory("memory://", language=language)
