"""The page, in Chromium."""

import pytest
from apps import App, assistant, texts, user
from playwright.sync_api import expect

from backstory.testing import Call, Reply

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script>'


@pytest.fixture
def app(memory, route, url, fake):
    app = App(memory, route, "chat")
    app.but(conversation="gym").say("My locker code is 4471")
    fake.script(Reply(calls=[Call("lockers", {"floor": 2})]), "It is 4471.")
    app.say(app.results(app.say("What is my locker code?"), "locker 12 is yours"))
    return app


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def test_two_clicks_tell_why_it_said_that_and_a_third_shows_the_source(page, app):
    page.goto("/#user=alex")
    page.locator("#side").get_by_text("What is my locker code?").click()
    page.locator("#why-4").click()
    hit = page.locator("#why .hit", has_text="My locker code is 4471")
    expect(hit.first.locator(".reason")).to_contain_text("locker")
    expect(page.locator("#entry-2")).to_contain_text("lockers")
    expect(page.locator("#main .legend")).to_contain_text("recall")
    hit.get_by_role("link", name="#1").click()
    expect(page.locator(".entry.chosen")).to_contain_text("My locker code is 4471")


def test_the_keyboard_reaches_the_explanation_and_the_search(page, app):
    page.goto("/#user=alex&chat=c")
    page.locator(".entry").first.wait_for()
    for key in "kkjw":
        page.keyboard.press(key)
    expect(page.locator("#why")).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.locator("#why-4")).to_be_focused()
    page.keyboard.press("/")
    expect(page.get_by_role("searchbox", name="Message")).to_be_focused()
    page.keyboard.type("locker code\n")
    expect(page.locator(".hit", has_text="My locker code is 4471").first).to_contain_text("would be recalled")


def test_forgetting_and_erasing_ask_first(page, app, memory):
    alex, dialog = memory.user("alex"), page.get_by_role("dialog")
    page.goto("/#user=alex&chat=gym")
    for answer, left in [("Cancel", 2), ("Forget", 1)]:
        button(page.locator("#entry-1"), "Forget").click()
        button(dialog, answer).click()
        expect(page.locator(".entry")).to_have_count(left)
        assert len(texts(alex.conversation("gym"))) == left

    button(page, "Erase").click()
    button(dialog, "Erase").click()
    expect(page.locator(".chat")).to_have_count(1)
    with page.expect_download() as download:
        button(page, "Export").click()
    assert "It is 4471." in download.value.path().read_text()

    button(page, "Erase user").click()
    button(dialog, "Erase everything").click()
    dialog.get_by_role("textbox").fill("erase")
    assert memory.users() == ["alex"]
    button(dialog, "Erase everything").click()
    expect(page.get_by_text("Nothing remembered yet")).to_be_visible()


def test_a_long_transcript_pages_back_to_its_summary(page, memory):
    chat = memory.user("alex").conversation("c")
    chat.append([user("first"), assistant("second")])
    chat.compact(chat.load(), "They began.", "someone")
    chat.append([user(f"message {n}") for n in range(100)])
    page.goto("/#user=alex&chat=c")
    button(page, "Show earlier messages").click()
    expect(page.locator(".entry")).to_have_count(102)
    expect(page.locator("#entry-2 + .watermark")).to_contain_text("They began.")


def test_stored_text_is_never_html(page, memory, route, fake):
    app = App(memory, route, "chat", user=MARKUP, conversation=MARKUP, speaker=MARKUP)
    memory.user(MARKUP).remember(MARKUP, tags=[MARKUP], key=MARKUP, pinned=True)
    fake.script(Reply(MARKUP, [Call(MARKUP, MARKUP)]))
    app.say(MARKUP, model=MARKUP)
    app.chat.compact(app.chat.load(), MARKUP, MARKUP)
    page.goto("/")
    for link, shown in [
        (".person", ".chat"),
        (".chat", ".digest"),
        (".why", ".hit"),
        (".hit a", ".cards .tag"),
        (".crumb", ".fact"),
    ]:
        page.locator(link).click()
        expect(page.locator(shown).last).to_contain_text(MARKUP)
        assert page.locator("body script, img[onerror]").count() == 0
    assert page.title() == "Backstory"


def test_a_key_signs_in_to_its_own_user(page, app, keys):
    secret = keys.create(user="alex")
    page.goto("/")
    page.get_by_label("Key").fill("bsk_wrong")
    button(page, "Sign in").click()
    expect(page.get_by_role("alert")).to_contain_text("unknown or revoked")
    page.get_by_label("Key").fill(secret)
    button(page, "Sign in").click()
    expect(page.locator(".chat")).to_have_count(2)
    button(page, "Sign out").click()
    expect(page.get_by_text("This server needs a key")).to_be_visible()


def test_the_operator_opens_a_namespace(page, memory):
    memory.namespace("shop").namespace("eu").user("sam").remember("x")
    page.goto("/")
    page.get_by_label("Namespace").fill("shop > eu")
    page.keyboard.press("Enter")
    expect(page.locator(".person span")).to_have_text("sam")


def test_a_phone_needs_no_sideways_scrolling(page, app):
    app.say("w" * 500)
    page.set_viewport_size({"width": 340, "height": 700})
    page.goto("/#user=alex")
    page.get_by_role("link", name="Menu").click()
    page.locator(".chat").first.click()
    page.locator("#why-6").click()
    expect(page.locator("#why blockquote")).to_be_in_viewport()
    assert page.evaluate("[...document.querySelectorAll('html, main, aside')].every(e => e.scrollWidth <= 340)")


def test_another_website_in_the_same_browser_changes_and_reads_nothing(browser, url, memory, route, fake):
    memory.user("alex").remember("mine")
    attempts = """async (url) => {
        const body = JSON.stringify({ text: "planted", model: "fake", messages: [{ role: "user", content: "hi" }] });
        for (const path of ["/api/notes?user=alex", "/v1/chat/completions"])
            await fetch(url + path, { method: "POST", mode: "no-cors", body }).catch(() => {});
        return fetch(url + "/api/notes?user=alex").then((response) => response.text(), () => "blocked");
    }"""
    with browser.new_context() as context:
        other = context.new_page()
        other.goto(f"{route.upstream}/v1/models")
        assert other.evaluate(attempts, url) == "blocked"
    assert [note.text for note in memory.user("alex").notes()] == ["mine"]
    assert not any(request.format for request in fake.requests)
    assert 'route="/v1/chat/completions",status="403"' in route.http.get(f"{url}/metrics").text
