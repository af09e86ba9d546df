"""What an agent did is found, and does not crowd out what was said."""

import json


def step(alex, number, name, arguments, output):
    call = {"id": f"c{number}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    messages = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": f"c{number}", "content": output},
    ]
    alex.user.conversation("work").append(messages, at=alex.now)


def test_a_calls_arguments_and_both_ends_of_an_output_are_found(alex):
    alex.user.conversation("work").append([{"role": "user", "content": "Run the suite."}], at=alex.now)
    output = "collected by hatchway\n" + "test passed\n" * 20_000 + "FAILED test_ledger: ZeroDivisionError"
    step(alex, 1, "shell", {"command": "cd /srv/heron/größe\npytest"}, output)
    for query, role in (
        ("/srv/heron/größe", "assistant"),
        ("pytest", "assistant"),
        ("hatchway", "tool"),
        ("ZeroDivisionError", "tool"),
    ):
        hit = alex.search(query)[0]
        assert (hit.role, query in hit.text) == (role, True)


def test_files_do_not_drown_out_what_was_said(alex):
    alex.chat("We settled on five retries for the uploader, since the gateway is flaky.", "Agreed.")
    alex.user.conversation("work").append([{"role": "user", "content": "Tidy the code."}], at=alex.now)
    for n in range(80):
        code = f"def uploader_{n}(retries):\n    # the uploader retries\n    return upload(retries={n})\n" * 30
        step(alex, 2 * n, "read_file", {"path": f"uploader/retries_{n}.py"}, code)
        step(alex, 2 * n + 1, "write_file", {"path": f"uploader/retries_{n}.py", "content": code}, "ok")
    alex.memory.flush()
    hits = alex.recall("How many retries did we want for the uploader?").hits
    assert "five retries" in hits[0].text
    assert len(hits) <= 5


def test_a_forgotten_note_is_not_found_in_the_call_that_made_it(alex):
    alex.user.conversation("work").append([{"role": "user", "content": "Keep that."}], at=alex.now)
    note = alex.user.remember("The safe's code is marzipan.")
    step(alex, 1, "remember", {"text": note.text}, json.dumps({"id": note.id}))
    alex.user.forget(note.id)
    assert "marzipan" not in "".join(alex.found("marzipan"))
