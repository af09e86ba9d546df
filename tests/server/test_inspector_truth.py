"""The page, in Chromium: the profile, long conversations, and that what it says is so."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from apps import App, Wrapped, assistant, filler, user
from playwright.sync_api import expect

from backstory.testing import Call, Reply

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def confirm(page, verb, text=None):
    dialog = page.get_by_role("dialog")
    if text:
        dialog.get_by_role("textbox").fill(text)
    button(dialog, verb).click()
    expect(dialog).to_have_count(0)


@pytest.fixture
def memory(request, open_memory, fresh_url, tmp_path):
    return open_memory(fresh_url("postgres")) if getattr(request, "param", "") == "postgres" else open_memory()


@pytest.fixture
def alex(memory):
    return memory.user("alex")


@pytest.fixture
def app(memory, fake):
    return App(memory, Wrapped(fake), "chat")


@pytest.fixture
def long(alex):
    chat = alex.conversation("c")
    chat.append([(user, assistant)[n % 2](f"message {n + 1}") for n in range(326)])
    chat.compact(chat.load(), "They counted.", "someone")
    chat.append([user(f"message {n}") for n in range(327, 341)])
    return chat


@pytest.mark.parametrize("memory", ["sqlite", "postgres"], indirect=True)
def test_a_users_page_opens_on_their_profile_where_facts_are_corrected_dismissed_and_pinned(page, alex, app):
    for month, said in [
        (1, "I'm allergic to cashews. I work at Siemens."),
        (4, "I just joined Airbus. I have two cats."),
    ]:
        alex.conversation(f"month-{month}").append(said, at=datetime(2026, month, 5, tzinfo=UTC))
    page.goto("/#user=alex")
    kinds = (
        page.locator(".kind", has=page.get_by_role("heading", name=name)) for name in ("Work", "Health", "Household")
    )
    work, allergy, cats = (kind.locator(".fact") for kind in kinds)
    expect(work.locator(".replaced")).to_contain_text("I work at Siemens.")
    page.get_by_text("The briefing, as the model gets it").click()
    expect(page.locator(".fold pre")).to_have_text(alex.briefing().text)

    button(allergy, "Correct").click()
    confirm(page, "Save", "I'm allergic to pistachios.")
    expect(allergy.locator(".prose")).to_have_text("I'm allergic to pistachios.")
    button(work, "Dismiss").click()
    confirm(page, "Dismiss")
    expect(page.locator(".fact .prose", has_text="Airbus")).to_have_count(0)
    button(cats, "Pin").click()
    expect(button(cats, "Unpin")).to_be_attached()
    app.say("Hello")
    assert app.prompt.count("I have two cats.") == 1
    cats.locator(".source").click()
    expect(page.locator(".entry.chosen")).to_contain_text("I have two cats.")


def test_forgetting_a_subject_lists_every_mention_and_erases_the_chosen(page, alex):
    alex.conversation("c").append([user("I have diabetes"), assistant("Diabetes is hard."), user("Unrelated")])
    alex.conversation("c").update(title="Diabetes")
    alex.remember("The cat's diabetes")
    page.goto("/#user=alex")
    page.get_by_role("link", name="Forget a subject").click()
    page.get_by_label("Subject").fill("diabet")
    page.keyboard.press("Enter")
    expect(page.locator(".mention")).to_have_count(4)
    page.locator(".mention", has_text="The cat").get_by_role("checkbox").uncheck()
    button(page, "Forget the chosen").click()
    expect(page.get_by_role("dialog")).to_contain_text("2 messages, 1 title")
    confirm(page, "Forget")
    expect(page.locator(".mention")).to_have_count(1)
    assert [hit.text for hit in alex.mentions("diabet")] == ["The cat's diabetes"]


def test_a_place_in_a_long_conversation_is_kept(page, long):
    page.goto("/#user=alex&chat=c")
    for first in (241, 141):
        button(page, "Show earlier messages").click()
        expect(page.locator(f"#entry-{first - 1}")).to_be_attached()
        expect(page.locator(f"#entry-{first}")).to_be_in_viewport()
        expect(page.locator(f"li:has(#entry-{first})")).to_be_focused()
    page.locator("#entry-50").evaluate("entry => entry.scrollIntoView()")
    expect(page).to_have_url(re.compile("top=(49|50)"))
    page.reload()
    expect(page.locator("#entry-50")).to_be_in_viewport()
    page.get_by_role("link", name="Notes").click()
    page.get_by_label("New note").wait_for()
    page.go_back()
    expect(page.locator("#entry-50")).to_be_in_viewport()
    button(page.locator("#entry-52"), "Forget").click()
    confirm(page, "Forget")
    expect(page.locator("#entry-52")).to_have_count(0)
    expect(page.locator("#entry-50")).to_be_in_viewport()
    page.get_by_role("link", name="#53", exact=True).click()
    expect(page.locator(".entry.chosen")).to_contain_text("message 53")


def test_a_conversation_pages_both_ways_and_its_summary_is_in_its_place(page, long):
    page.goto("/#user=alex&chat=c&at=9")
    expect(page.locator("#entry-9")).to_be_in_viewport()
    expect(page.locator(".watermark")).to_have_count(0)
    button(page, "Show later messages").click()
    expect(page.locator("#entry-200")).to_be_attached()
    for name, shown in [("Summary", "#entry-326 + .watermark"), ("Start", "#entry-1"), ("Newest", "#entry-340")]:
        page.get_by_role("link", name=name, exact=True).click()
        expect(page.locator(shown)).to_be_in_viewport()
    long.append("Just now")
    expect(page.locator("#entry-341")).to_be_in_viewport()


def test_every_kind_of_content_can_be_read(page, alex):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXEL}}
    remote = {"type": "image", "source": {"type": "url", "url": "http://127.0.0.1:9/photo.png"}}
    calls = [{"type": "tool_use", "id": f"toolu_{n}", "name": "look", "input": {}} for n in (1, 2)]
    searched = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tides"}}
    thought = {"type": "thinking", "thinking": "Let me ponder.", "signature": "c2ln"}
    alex.conversation("c").append(
        [
            user([{"type": "text", "text": "x" * 26_000 + " the very end"}, image, remote]),
            assistant([thought, searched, *calls]),
            user([{"type": "tool_result", "tool_use_id": f"toolu_{n}", "content": f"found {n}"} for n in (1, 2)]),
            assistant("See:\n```html\n<b>code</b>\n```\n| a | b |\n|---|---|\n| <i>1</i> | 2 |\nDone."),
        ],
        format="anthropic",
    )
    page.goto("/#user=alex&chat=c")
    button(page, "Show all").click()
    expect(page.locator("#entry-1")).to_contain_text("the very end")
    expect(page.locator("#entry-1 img")).to_have_js_property("naturalWidth", 1)
    expect(page.locator("#entry-1")).to_contain_text("An image at http://127.0.0.1:9/photo.png")
    expect(page.locator("#entry-2 .fold")).to_contain_text(["Let me ponder.", "tides", "toolu_1", "toolu_2"])
    expect(page.locator("#entry-3 .fold pre")).to_have_text(["found 1", "found 2"])
    expect(page.locator("#entry-4 .parts pre")).to_have_text("<b>code</b>")
    expect(page.locator("#entry-4 td")).to_have_text(["<i>1</i>", "2"])
    button(page.locator("#entry-2"), "JSON").click()
    expect(page.locator("#entry-2 > pre")).to_contain_text('"signature": "c2ln"')


def test_why_tells_what_that_prompt_held_after_a_trim_a_summary_and_a_forgetting(page, open_memory, alex, fake):
    app, why = App(open_memory(context_tokens=1000, summarize=False), Wrapped(fake), "chat"), page.locator("#why")
    alex.conversation("gym").append("My locker code is 4471")
    fake.usage = False
    app.say_streamed("What is my locker code?")
    alex.conversation("gym").erase()
    alex.remember("Call me Al", pinned=True)
    app.say_streamed("Hello")
    alex.unpin(alex.notes()[0].id)
    alex.dismiss(alex.notes()[0].id)
    for _ in range(8):
        app.say_streamed(filler(100))
    assert "Call me Al" not in app.prompt
    page.goto("/#user=alex&chat=c&why=20")
    expect(why).to_contain_text("were trimmed, with no summary")
    expect(why).not_to_contain_text("Call me Al")
    expect(why.locator(".hit")).to_have_count(app.prompt.count("user: …"))
    expect(page.locator("#main .budget")).to_contain_text(re.compile(r"about \d\d\d of 1,000 tokens"))

    app.chat.compact(app.chat.load(), "They talked of foxes.", "someone")
    app.say("And now?")
    page.goto("/#user=alex&chat=c&why=22")
    expect(why.locator(".fold", has_text="The summary through #20")).to_contain_text("They talked of foxes.")
    alex.forget(app.chat.entries()[0].id)
    expect(why).to_contain_text("can no longer be known")
    page.goto("/#user=alex&chat=c&why=2")
    expect(why).to_contain_text("A message that has since been forgotten.")
    expect(why).to_contain_text("erased since")


def test_why_shows_a_call_another_users_quote_and_a_source_that_was_set_aside(page, memory, alex, app, fake, keys):
    memory.user("team").remember("The office locker code is 9090")
    alex.conversation("gym").append("My gym locker code is 4471")
    fake.script(Reply(calls=[Call("lockers")]))
    app.but(also=[memory.user("team")]).say("What are the office and gym locker codes?")
    assert ("9090" in app.prompt, "4471" in app.prompt) == (True, True)
    alex.conversation("gym").append("Never mind", after=0)
    page.goto("/#user=alex&chat=c")
    page.locator("#why-2").click()
    expect(page.locator("#why .hit", has_text="9090")).to_contain_text("from team")
    expect(page.locator("#why .hit", has_text="4471")).to_contain_text("set aside")
    page.evaluate("key => sessionStorage.setItem('key', key)", keys.create(user="alex"))
    page.reload()
    expect(page.locator("#why")).to_contain_text("this key may not see")
    expect(page.locator("#why")).not_to_contain_text("9090")


def test_a_note_is_edited_and_pinned_as_itself_and_old_ones_can_be_erased(page, alex):
    until = datetime.now(UTC).replace(microsecond=0) + timedelta(days=3)
    alex.remember("Hotel Alpha", key="hotel", tags=["trip"], expires=until)
    alex.remember("Gate 12", expires=datetime(2020, 1, 1, tzinfo=UTC))
    page.goto("/#user=alex&view=notes")
    button(page, "Edit").click()
    confirm(page, "Save", "Hotel Beta")
    expect(page.locator(".note", has_text="Hotel Alpha")).to_contain_text("replaced")
    [before] = alex.notes()
    button(page, "Pin").click()
    expect(button(page, "Unpin")).to_be_visible()
    [note] = alex.notes()
    assert (note.id, note.key, note.tags, note.expires, note.pinned) == (before.id, "hotel", ("trip",), until, True)
    button(page.locator(".note", has_text="expired"), "Forget").click()
    confirm(page, "Forget")
    assert alex.mentions("Gate 12") == []


def test_a_pinned_message_goes_with_its_source_and_forgetting_a_hit_says_what_will_go(page, alex, app):
    alex.conversation("gym").append(f"{filler(150)}. My locker code is 4471. {filler(100)}. The last words.")
    page.goto("/#user=alex&chat=gym")
    button(page, "Pin").click()
    expect(button(page, "Unpin")).to_be_attached()
    app.say("Thanks")
    assert "4471" in app.prompt
    page.goto("/#user=alex&view=search&q=locker+code")
    button(page.locator(".hit").first, "Forget").click()
    expect(page.get_by_role("dialog")).to_contain_text(
        re.compile(r"1 message for good, each one whole.*The last words")
    )
    confirm(page, "Forget")
    app.but(conversation="later").say("Thanks")
    assert ("4471" in app.prompt, alex.notes()) == (False, [])


def test_an_action_runs_once_and_an_export_keeps_its_users_name(page, memory, alex):
    memory.user("sam").remember("Plays chess")
    held = []
    page.route(re.compile(r"/api/(notes|export)\?"), lambda route: held.append(route))
    page.goto("/#user=alex&view=notes")
    page.get_by_label("New note").fill("Keeps bees")
    button(page, "Add").dblclick()
    button(page, "Export").click()
    expect(page.get_by_role("status")).to_have_text("Exporting alex…")
    page.goto("/#user=sam&view=notes")
    expect(page.locator(".note")).to_contain_text("Plays chess")
    with page.expect_download() as download:
        for route in held:
            route.continue_()
    assert (len(held), download.value.suggested_filename) == (2, "backstory-alex.jsonl")


def test_each_fault_has_a_plain_message_a_way_out_and_recovery(page, alex, keys):
    alex.remember("Keeps bees")
    page.goto("/")
    page.evaluate("key => sessionStorage.setItem('key', key)", keys.create(user="alex"))
    page.goto("/#namespace=other&user=alex")
    expect(page.locator("#main")).to_contain_text("bound to another namespace")
    expect(button(page, "Sign out")).to_be_visible()
    page.get_by_role("link", name="Go to the start").click()
    expect(page.locator(".fact")).to_contain_text("Keeps bees")

    page.route("**/api/**", lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"))
    expect(page.locator("#trouble")).to_contain_text("answered 502")
    expect(page.locator(".fact")).to_be_visible()
    page.unroute("**/api/**")
    expect(page.locator("#trouble")).to_be_hidden()

    page.clock.install()
    page.route("**/api/**", lambda route: None)
    page.reload()
    expect(page.locator("#trouble")).to_have_text("Waiting for the server…")
    page.clock.fast_forward(21_000)
    expect(page.locator("#main")).to_contain_text("has not answered for 20 seconds")
    page.unroute_all(behavior="ignoreErrors")
    page.clock.fast_forward(21_000)
    expect(page.locator(".fact")).to_contain_text("Keeps bees")


def test_the_list_of_conversations_has_no_repeats_a_filter_and_stays_current(page, alex):
    for n in range(70):
        alex.conversation(f"id-{n}").append(f"Topic {n}")
    page.goto("/#user=alex")
    expect(page.locator(".chat")).to_have_count(50)
    alex.conversation("id-20").append("Once more")
    button(page, "Show more").click()
    expect(page.locator(".chat")).to_have_count(70)
    expect(page.locator(".chat strong").first).to_have_text("Topic 20")
    page.get_by_label("Filter conversations").fill("topic 6")
    expect(page.locator(".chat")).to_have_count(11)


def test_a_phone_and_the_keyboard_alone_are_usable(page, long, alex):
    page.set_viewport_size({"width": 340, "height": 700})
    page.goto("/#user=alex&chat=c&why=326")
    expect(page.get_by_role("heading", name="message 1")).to_be_in_viewport()
    page.route("**/api/pins/**", lambda route: route.fulfill(status=502))
    button(page.locator("#entry-326"), "Pin").press("Enter")
    expect(page.get_by_role("status")).to_contain_text("answered 502")
    page.keyboard.press("Escape")
    expect(page.locator("#why")).to_be_hidden()

    page.goto("/#user=alex&chat=c&at=1")
    page.reload()
    expect(page.locator("#entry-1")).to_be_focused()
