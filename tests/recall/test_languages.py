"""Other scripts, other languages, and words that are not words."""

import pytest

from backstory import InvalidInput, Memory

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
    ("language", "text", "question", "unrelated"),
    [
        ("de", "Ich heiße Jörg und habe zwei Katzen.", "Habe ich eine Katze?", "Wie tief ist der Bodensee?"),
        ("fr-CA", "J'ai vendu mes chevaux.", "Où est mon cheval ?", "Quelle est la racine de seize ?"),
        ("zh", "我的名字叫王芳。", "我叫什么名字？", "地球的半径是多少？"),
        ("sw", "Ninapenda kahawa.", "kahawa", "Mlima mrefu zaidi?"),
    ],
)
def test_a_language_brings_its_stems_and_stop_words(person, embedder, language, text, question, unrelated):
    alex = person(language=language, embedder=embedder)
    alex.says(text)
    assert text in alex.recall(question).text
    assert alex.recall(unrelated).status == "nothing"


def test_a_language_brings_its_greetings(person):
    assert person(language="de", embedder=None).recall("Vielen Dank!").status == "skipped"


def test_the_english_encoder_leaves_other_languages_to_keywords(person):
    with_encoder, without = person(), person(embedder=None)
    for alex in (with_encoder, without):
        alex.says(*(text for text, _ in CASES))
    for _, query in CASES[:10]:
        assert with_encoder.found(query) == without.found(query)


@pytest.mark.parametrize("language", ["", "english please", 7, None])
def test_a_language_must_be_a_code(language):
    with pytest.raises(InvalidInput, match="language"):
        Memory("memory://", language=language)
