"""Other embedders than the default, and ones that fail or change."""

import json
import shutil
import subprocess
import sys
import threading

import httpx2
import openai
import pytest
from huggingface_hub import scan_cache_dir

from backstory import InvalidInput, Memory
from backstory.recall.embed.encoder import DEFAULT
from backstory.recall.embedders import Encoder, OpenAIEmbedder

TEXTS = ["The zorp is parked outside.", "A blick sleeps on the sofa.", "Taxes are due.", "It rained.", "Tea is ready."]


class Concepts:
    """Knows that a zorp is a vehicle and a blick a pet, which no other model does."""

    def __init__(self, name="concepts", groups=(("zorp", "vehicle"), ("blick", "pet")), refuses=()):
        self.name, self.groups, self.refuses, self.seen = name, groups, refuses, []

    def embed(self, texts):
        self.seen += texts
        if set(texts) & set(self.refuses):
            raise RuntimeError("refused")
        rows = [[float(any(word in text for word in group)) for group in self.groups] for text in texts]
        return [[*row, float(not any(row))] for row in rows]


def test_your_own_embedder_is_used(person):
    alex = person(embedder=Concepts())
    alex.says(*TEXTS)
    assert alex.found("my vehicle")[0] == TEXTS[0]
    assert TEXTS[1] in alex.recall("Where is my pet?").text


def test_texts_that_the_embedder_fails_on_are_found_by_keyword_and_embedded_later(person):
    embedder = Concepts(refuses=TEXTS[:2])
    alex = person(embedder=embedder)
    alex.chat(*TEXTS, roles=["user"])
    assert [alex.found(word)[0] for word in ("zorp", "blick", "taxes", "rained", "tea")] == TEXTS
    assert TEXTS[1] not in alex.found("pet")
    embedder.refuses, embedder.seen = (), []
    alex.memory.flush()
    assert sorted(text for text in embedder.seen if text in TEXTS) == sorted(TEXTS[:2])
    assert alex.found("pet")[0] == TEXTS[1]


@pytest.mark.parametrize("rows", [[], [[]], [[float("nan"), 1.0]], [[1.0], [1.0, 2.0]], "text", None])
def test_an_embedder_that_returns_nonsense_leaves_keywords(person, rows):
    embedder = Concepts()
    embedder.embed = lambda texts: rows
    alex = person(embedder=embedder)
    alex.chat(*TEXTS, roles=["user"])
    assert alex.found("zorp") == TEXTS[:1]


def test_vectors_of_different_models_are_never_mixed(person, tmp_path):
    person(tmp_path / "memory.db", embedder=Concepts()).says(*TEXTS)
    swapped = person(tmp_path / "memory.db", embedder=Concepts("swapped", (("blick", "pet"), ("zorp", "vehicle"))))
    assert swapped.found("zorp")[0] == TEXTS[0]
    swapped.memory.flush()
    assert swapped.found("my vehicle")[0] == TEXTS[0]


def test_a_model_that_changes_size_under_one_name_leaves_keywords(person, tmp_path):
    person(tmp_path / "memory.db", embedder=Concepts()).says(*TEXTS)
    smaller = person(tmp_path / "memory.db", embedder=Concepts(groups=[["zorp"]]))
    smaller.says("Another zorp.")
    assert set(smaller.found("zorp")[:2]) == {TEXTS[0], "Another zorp."}


@pytest.mark.usefixtures("encoder")
def test_a_model_whose_cosines_are_all_high_still_knows_when_to_be_silent(person):
    class Crowded:
        name, model = "crowded", Encoder(DEFAULT)

        def embed(self, texts):
            return [[*vector / (vector @ vector) ** 0.5, 2.0] for vector in self.model.embed(texts)]

    Crowded.model.load(download=False)
    alex = person(embedder=Crowded())
    alex.says("The landlord wants another 200 a month from January.", *TEXTS)
    assert "landlord" in alex.recall("Is my rent going up?").text
    assert alex.recall("What is 17 times 23?").status == "nothing"


@pytest.mark.parametrize("model", [None, "nomic-embed-text"])
def test_an_openai_client_is_an_embedder(person, model):
    models = set()

    def answer(request):
        body = json.loads(request.content)
        models.add(body["model"])
        rows = [
            {"object": "embedding", "index": n, "embedding": v} for n, v in enumerate(Concepts().embed(body["input"]))
        ]
        return httpx2.Response(200, json={"object": "list", "data": rows[::-1], "model": body["model"]})

    http = httpx2.Client(transport=httpx2.MockTransport(answer))
    client = openai.OpenAI(api_key="unused", base_url="http://127.0.0.1/v1", http_client=http)
    alex = person(embedder=OpenAIEmbedder(client, model) if model else client)
    alex.chat(*TEXTS, roles=["user"])
    assert alex.found("my vehicle")[0] == TEXTS[0]
    assert models == {model or "text-embedding-3-small"}


@pytest.mark.usefixtures("encoder")
def test_a_folder_holds_an_onnx_model(person, tmp_path):
    [repo] = [repo for repo in scan_cache_dir().repos if repo.repo_id == DEFAULT]
    for file in (file for revision in repo.revisions for file in revision.files):
        shutil.copy(file.file_path, tmp_path)
    alex = person(embedder=tmp_path)
    alex.says("The landlord wants another 200 a month from January.", *TEXTS)
    assert alex.search("Is my rent going up?")[0].why == "similar meaning"


@pytest.mark.usefixtures("encoder")
def test_an_encoder_says_how_it_pools(person, tmp_path):
    person(tmp_path / "memory.db").says(*TEXTS)
    poolings = [Encoder(DEFAULT, pooling=pooling) for pooling in ("mean", "first", "last")]
    assert all(encoder.load(download=False) for encoder in poolings)
    assert len({encoder.embed(["Tea is ready."])[0].tobytes() for encoder in poolings}) == 3
    assert person(tmp_path / "memory.db", embedder=poolings[1]).memory.health().backlog == 2 * len(TEXTS)
    with pytest.raises(InvalidInput, match="pooling"):
        Encoder(DEFAULT, pooling="max")


def test_an_embedder_gets_its_prefixes(person):
    embedder = Concepts()
    embedder.query_prefix, embedder.text_prefix = "query: ", "passage: "
    alex = person(embedder=embedder)
    alex.says(*TEXTS)
    assert alex.found("my vehicle")[0] == TEXTS[0]
    assert {"query: my vehicle", f"passage: {TEXTS[0]}"} <= set(embedder.seen)
    assert all(text.startswith(("query: ", "passage: ")) for text in embedder.seen)


@pytest.mark.parametrize("fault", ["hangs", "raises"])
def test_a_local_encoder_that_hangs_or_raises_leaves_keywords(person, monkeypatch, fault):
    alex, released = person(recall_timeout=3), threading.Event()
    alex.says(*TEXTS)
    monkeypatch.setattr(Encoder, "embed", lambda *_: released.wait() if fault == "hangs" else 1 / 0)
    recalled = alex.recall("Where is my zorp?")
    released.set()
    assert (recalled.status, recalled.hits[0].text) == ("found", TEXTS[0])


def test_what_cannot_be_an_embedder_is_refused(tmp_path):
    asynchronous = openai.AsyncOpenAI(api_key="unused", base_url="http://127.0.0.1/v1")
    for embedder in (7, "", "no such model", "/no/such/folder", tmp_path, len, asynchronous):
        with pytest.raises(InvalidInput, match="embedder"):
            Memory("memory://", embedder=embedder)


def test_without_a_network_or_a_model_keywords_serve(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    program = """
import sys, backstory
memory = backstory.Memory("memory://", recall_timeout=60)
assert "numpy" not in sys.modules
memory.user("alex").remember("I'm allergic to peanuts.")
memory.flush()
print(memory.user("alex").recall("Suggest a snack for the flight").text)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert "peanuts" in done.stdout
