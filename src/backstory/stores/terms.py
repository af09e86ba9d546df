"""A commit as a server-side script takes it: JSON for everything but the label and the bodies."""

from msgspec import json

from backstory.stores.protocol import Commit


def terms(commit: Commit) -> str:
    """Leaves out `durable`. Were a server to lose a commit that running clients had seen, it would use the
    version again, and they would miss the later change."""
    return json.encode(
        {
            "epoch": commit.epoch,
            "version": commit.version,
            "expect": dict(commit.expect),
            "claim": commit.claim,
            "deletes": list(commit.deletes),
            "puts": list(commit.puts),
            "withdraws": commit.withdraws,
        }
    ).decode()
