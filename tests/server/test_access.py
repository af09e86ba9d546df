"""Keys, and the checks that keep other websites and other machines out."""

import json
from datetime import timedelta

import anthropic
import openai
import pytest
from apps import App, filler, is_summary, texts

from backstory import InvalidInput, Memory, StoreError
from backstory.engine import binding_of
from backstory.server.keys import Keys

REFUSED = (openai.PermissionDeniedError, anthropic.PermissionDeniedError)
UNKNOWN = (openai.AuthenticationError, anthropic.AuthenticationError)


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


def all_headers(fake):
    return json.dumps([dict(request.headers) for request in fake.requests])


def test_our_key_travels_beside_the_providers_and_stays_here(app, keys, fake):
    app.but(key=keys.create(name="shop")).say("hello")
    assert texts(app.chat) == ["hello", "reply 1"]
    assert "fake-key" in all_headers(fake)
    assert "bsk_" not in all_headers(fake)


@pytest.mark.parametrize("held", [None, "operators-key"])
def test_our_key_as_the_api_key_stays_here_also_for_summaries(app, keys, route, fake, held):
    route.serve(app.memory, held)
    route.options["api_key"] = keys.create(user="alex")
    for n in range(6):
        app.but(user=None, context_tokens=1200).say(f"{n} {filler(200)}")
    app.memory.flush()
    assert len(app.chat.entries()) == 12
    assert any(map(is_summary, fake.requests))
    assert "bsk_" not in all_headers(fake)
    assert all_headers(fake).count("operators-key") == (len(fake.requests) if held else 0)


def test_our_key_stays_here_wherever_it_is_put(memory, route, keys, fake):
    url, secret = route.serve(memory, keyless=True), keys.create(name="shop")
    assert route.http.get(f"{url}/v1/models", headers={"x-goog-api-key": secret, "x-a": f"k={secret};"}).is_success
    assert route.http.get(f"{url}/v1/models?key={secret}").status_code == 400
    assert len(fake.requests) == 1
    assert "bsk_" not in all_headers(fake)


def test_key_holders_cannot_reach_the_operators_account(memory, route, keys, fake):
    url, headers = route.serve(memory, "operators-key"), bearer(keys.create(user="alex"))
    for path in ("files", "responses/resp_1", "chat/completions"):
        assert route.http.get(f"{url}/v1/{path}", headers=headers).status_code == 403
    assert route.http.get(f"{url}/v1/models", headers=headers | {"OpenAI-Project": "another"}).is_success
    assert len(fake.requests) == 1
    assert "another" not in all_headers(fake)


def test_a_users_key_reaches_only_that_user(app, keys, http, fake):
    app.memory.user("sam").conversation("his").append("Sam's secret")
    secret = keys.create(user="alex")
    for scope in ({"user": "sam"}, {"user": None, "conversation": "his"}, {"namespace": "other"}):
        with pytest.raises(REFUSED):
            app.but(key=secret, **scope).say("hello")
    assert fake.requests == []
    http.headers.update(bearer(secret))
    assert http.get("/api/users").json() == ["alex"]
    for path in ("/api/notes?user=sam", "/api/export?user=sam", "/api/inspect/why?conversation=his&seq=1", "/metrics"):
        assert http.get(path).status_code == 403


def test_an_applications_key_reaches_only_its_namespace(memory, keys, http):
    memory.user("root").remember("outside")
    shop, plain = bearer(keys.create(name="shop", namespace="shop")), bearer(keys.create(name="plain"))
    http.post("/api/notes?user=sam", json={"text": "inside"}, headers=shop).raise_for_status()
    assert http.get("/api/users", headers=shop).json() == memory.namespace("shop").users() == ["sam"]
    assert http.get("/api/users?namespace=other", headers=shop).status_code == 403
    assert http.get("/api/users?namespace=shop", headers=plain).status_code == 403


def test_the_first_key_locks_a_running_server_and_revoking_it_does_not_unlock_it(app, keys):
    app.say("open")
    secret = keys.create(name="shop")
    app.but(key=secret).say("with a key")
    with pytest.raises(UNKNOWN, match="unknown or revoked"):
        app.but(key=secret[:-1] + "01"[secret[-1] == "0"]).say("with its id alone")
    keys.revoke(keys.all()[0].id)
    for key in (secret, None):
        with pytest.raises(UNKNOWN):
            app.but(key=key).say("hello")


def test_a_locked_server_stays_locked_while_the_store_is_down(memory, keys, http, monkeypatch):
    def down(*_, **__):
        raise StoreError("down")

    keys.create(name="shop")
    assert http.get("/v1/models").status_code == 401
    monkeypatch.setattr(binding_of(memory).engine.store, "read", down)
    assert http.get("/v1/models").status_code == 503


def test_only_the_page_and_health_need_no_key(keys, http):
    keys.create(name="shop")
    paths = http.get("/openapi.json").json()["paths"]
    statuses = {(path, http.request(method, path).status_code) for path in paths for method in paths[path]}
    assert {pair for pair in statuses if pair[1] != 401} == {("/health", 200)}
    assert http.get("/").is_success


def test_keys_are_kept_on_every_store_and_outlive_erasure(store_url):
    with Memory(store_url, recall=False) as memory:
        secret = Keys(memory).create(user="alex")
        memory.sweep(timedelta(0))
        memory.erase()
        key, _ = Keys(memory).find(secret)
        assert (key.user, memory.users()) == ("alex", [])
        Keys(memory).revoke(key.id)
        assert Keys(memory).find(secret) == (None, True)


def test_a_secret_is_not_in_the_stores_files(keys, tmp_path):
    _, key_id, secret = keys.create(user="alex").encode().split(b"_")
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("memory.db*"))
    assert key_id in stored
    assert secret not in stored


def test_a_store_that_keeps_nothing_gives_no_key():
    with Memory("none://", recall=False) as memory, pytest.raises(InvalidInput, match="keeps nothing"):
        Keys(memory).create(user="alex")


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "localhost.rebound.example", "Origin": "http://localhost.rebound.example"},
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"X-Forwarded-For": "192.0.2.1"},
    ],
)
def test_other_sites_and_machines_can_neither_read_nor_change(memory, http, fake, headers):
    memory.user("alex").remember("mine")
    for method, path in [("GET", "/api/notes?user=alex"), ("DELETE", "/api/user?user=alex"), ("GET", "/v1/models")]:
        assert http.request(method, path, headers=headers).status_code == 403
    assert (len(memory.user("alex").notes()), fake.requests) == (1, [])


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:8765", "127.0.0.1:1", "[::1]:8765", "[::1]"])
def test_loopback_names_are_let_in(http, host):
    assert http.get("/api/users", headers={"Host": host, "Origin": f"http://{host}"}).is_success


def test_with_keys_the_server_works_behind_a_reverse_proxy(memory, route, keys, http):
    headers = {"Host": "memory.example", "X-Forwarded-For": "192.0.2.1"}
    assert http.get("/", headers=headers).status_code == 403
    app = App(memory, route, "chat", key=keys.create(name="shop"))
    assert http.get("/", headers=headers).is_success
    assert app.say("hello", extra_headers=headers)
