"""A short run of the fault test on each store, and proof that its checker can fail."""

import subprocess
import sys
from pathlib import Path

import pytest
from core.fault_checker import Checker
from servers import Missing, program


@pytest.mark.parametrize(("store", "needs"), [("sqlite", "sh"), ("postgres", "postgres"), ("redis", "redis-server")])
def test_kills_crashes_and_cuts_lose_nothing_and_bring_nothing_back(store, needs):
    try:
        program(needs)
    except Missing as missing:
        pytest.skip(str(missing))
    command = [sys.executable, "-m", "benchmarks.faults", store, "--kills", "30", "--seed", "1"]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    names, _, values = ([cell.strip() for cell in line.split("|")] for line in run.stdout.strip().splitlines())
    counts = dict(zip(names, values, strict=True))
    happened = ["Turns acknowledged", "Summaries", "With learned facts", "Erasures"] + [
        "Server crashes",
        "Answers lost",
    ] * (store != "sqlite")
    assert all(int(counts[name]) for name in happened), counts


TURN = [
    {"kind": "asking", "id": "1", "user": "u", "chat": "c", "speaker": "Bo"},
    {"kind": "prompted", "id": "1", "shown": ["Q1"]},
]
SAVED, REFUSED = {"kind": "saved", "id": "1", "log": {1: "Q1", 2: "A1"}}, {"kind": "refused", "id": "1"}
ANSWERED = {"kind": "answered", "id": "1"}
ERASED = [{"kind": "erasing", "id": "2", "user": "u"}, {"kind": "erased", "id": "2"}]


@pytest.mark.parametrize(
    ("then", "log", "fault"),
    [
        ([SAVED], {1: "Q1", 2: "A1"}, None),
        ([ANSWERED, SAVED, *ERASED], {}, None),
        ([], {}, None),
        ([SAVED], {}, "a message was lost"),
        ([], {1: "Q1"}, "a message was lost"),
        ([SAVED], {1: "Q1", 2: "A1", 3: "Q1", 4: "A1"}, "a turn was doubled or parted"),
        ([ANSWERED, SAVED, *ERASED], {2: "A1"}, "an erased message came back"),
        ([*ERASED, ANSWERED, SAVED], {}, "a turn was saved after what it had read was erased"),
        ([SAVED | {"log": {2: "A1"}}], {1: "Q1", 2: "A1"}, "a turn was acknowledged in part"),
        ([ERASED[0], REFUSED], {1: "Q1", 2: "A1"}, "a refused turn was stored"),
        ([REFUSED], {}, "a turn was refused though nothing was being erased"),
    ],
)
def test_the_checker_names_each_kind_of_fault(then, log, fault):
    look = {"kind": "looked", "id": "3", "chat": "c", "log": log, "torn": 0}
    assert {found.partition(":")[0] for found in Checker([*TURN, *then, look]).faults} == {fault} - {None}
