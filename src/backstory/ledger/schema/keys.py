"""Where each kind of row lives on a shelf. LOG is a hash of a conversation's id, and ID that of an entry or note.

    head/LOG                Head: a conversation's state
    log/LOG/SEQ             Record: an entry
    said/LOG/MARK/SEQ       Spoken: finds an assistant message that a client resends
    erased/LOG/TRACE        empty: says that a message like this, after one like that, was erased
    erased/threads/TRACE    the same for all threads, since they fork
    lease/LOG               when the process that is summarising must have finished
    lease/learning          the same for the process that is learning
    writer/NAME             written with each commit of one process: see `lineage`
    adopting/LOG/           the name of the anonymous shelf that this conversation is being moved from
    adopted                 on an anonymous shelf: the name of the shelf that took its conversation over
    thread/HASH             ThreadEnd: where an exchange of a thread was stored
    thread/LOG              ThreadEnd: where this thread forked from another
    replay/HASH             RiderRow: what rode on an exchange of a thread
    recent/ORDER/LOG        empty: lists a user's conversations by their last message
    note/ID                 NoteRow
    note-count              how many notes there are, so that a lost one is missed
    pinned/ID               a copy of each live pinned note, so that a turn reads no others
    pinned/ID.START/        Pin: a passage of an entry or learned fact that is pinned
    profile                 the profile as it was last worked out; every erasure deletes it
    profile-changed         empty: written whenever facts are
    erasure/EPOCH           Erasure: tells caches, and turns in flight, what went

Derived rows, whose keys name their sources (see `derivations`):

    derived/ID/SIGNATURE    the source's search terms and vectors
    copy/ID/ENTRY           empty: this entry is a tool's result that quotes the source
    facts/ID/               where the source states facts about its speaker, and what kind they are
    dismissed/ID/           the source's passages that the user took out of the profile
    pack/NAME/              some thousand entries with those, ready for an index
    packing/NAME/           Packing: which entries that has
    digest/LOG/SEQ          Digest: a summary of the log up to this seq
    learned/ID.SUFFIX       LearnedRow: a fact that a learner found in this entry. That is the fact's ID
    recap/LOG/SEQ           a string: the learner's recap of the log up to this seq
    bookmark/LOG/           Bookmark: how far the learner has read the log
    unread/LOG/, unread/ID/ empty: this log, note or learned fact has text that is yet to be read for facts
    read/LOG/               Progress: how far the log has been read
    rough/LOG/, rough/ID/   empty: it was read without the encoder, so one that has it reads it again
"""

from backstory.ledger import ids
from backstory.stores.protocol import Span

ADOPTED, NOTE_COUNT, PROFILE, PROFILE_CHANGED = "adopted", "note-count", "profile", "profile-changed"


def kind_of(key: str) -> str:
    return key.partition("/")[0]


def parts(key: str) -> list[str]:
    """Return what follows the key's kind."""
    return key.split("/")[1:]


def under(*parts: str, limit: int | None = None, reverse: bool = False) -> Span:
    prefix = "/".join(parts) + "/"
    return Span(prefix, prefix + "~", limit, reverse)


def starting(kind: str, start: str) -> Span:
    return Span(f"{kind}/{start}", f"{kind}/{start}~")


def of_source(kind: str, source_id: str) -> Span:
    """The rows of one kind that a source has, with those of its learned facts."""
    return Span(f"{kind}/{source_id}.", f"{kind}/{source_id}/~")


def only(key: str) -> Span:
    return Span(key, key + "!")


def between(
    kind: str, log_key: str, after: int, through: int | None = None, limit: int | None = None, reverse: bool = False
) -> Span:
    """The rows of one kind with `after < seq <= through`."""
    stop = f"{kind}/{log_key}/~" if through is None else numbered(kind, log_key, through) + "!"
    return Span(numbered(kind, log_key, after) + "!", stop, limit, reverse)


def numbered(kind: str, log_key: str, seq: int) -> str:
    return f"{kind}/{log_key}/{seq:010}"


def head(log_key: str) -> str:
    return f"head/{log_key}"


def of(kind: str, source: str) -> str:
    """The key of the one row of this kind that a source or a log has."""
    return f"{kind}/{source}/"


def recent(order: str, log_key: str) -> str:
    return f"recent/{order}/{log_key}"


def writer(name: str) -> str:
    return f"writer/{name}"


def erasure(epoch: int) -> str:
    return f"erasure/{epoch:010}"


def source(source_id: str) -> str:
    """The key of the entry, note or learned fact with this id."""
    if entry := ids.parse_entry_id(source_id):
        return numbered("log", *entry)
    return f"learned/{source_id}" if ids.is_learned_id(source_id) else f"note/{source_id}"
