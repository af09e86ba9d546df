"""The profile as the public API shows it."""

from backstory.briefing.profile import Known, Profile
from backstory.ledger import ids, notes, sources
from backstory.ledger.rows import Passage, Quote, moment
from backstory.ledger.shelf import Shelf
from backstory.ledger.sources import Source
from backstory.recall.text.credentials import masked
from backstory.records import Fact


def facts_of(shelf: Shelf, profile: Profile) -> list[Fact]:
    sure = [known for known in profile.known if known.is_sure]
    wanted = {Quote(passage.id, 0, 0, 0) for known in sure for passage in (*known.passages, *known.replaced)}
    live = {quote.id: source for quote, source in sources.resolve(shelf, (), wanted).items()}
    superseded: dict[str, list[Source]] = {}
    for note in reversed(notes.stored(shelf)):
        if note.superseded:
            superseded.setdefault(ids.family_of(note.id), []).append(sources.of_note(note))

    def replaced(known: Known) -> list[Fact]:
        older_notes = superseded.get(ids.family_of(known.statement.passage.id), [])
        older = [(source, Passage(source.id, 0, len(source.text))) for source in older_notes]
        learned = {ids.source_of(passage.id) for passage in known.replaced if ids.is_learned_id(passage.id)}
        older += [(live[each.id], each) for each in known.replaced if each.id in live and each.id not in learned]
        return [_fact(known, source, passage, [source], []) for source, passage in older]

    current = ((known, live.get(known.statement.passage.id)) for known in sure)
    return [
        _fact(known, source, known.passages[0], [live[p.id] for p in known.passages if p.id in live], replaced(known))
        for known, source in current
        if source
    ]


def _fact(known: Known, source: Source, passage: Passage, said_in: list[Source], replaced: list[Fact]) -> Fact:
    is_note = source.role == "note"
    return Fact(
        id=ids.tagged(ids.fact_id(source.id, passage.start), source.tag),
        text=masked(source.text, passage.start, passage.end),
        kind=known.kind,
        at=moment(source.at),
        speaker=known.statement.speaker,
        sources=[]
        if is_note
        else list(dict.fromkeys(ids.tagged(ids.source_of(each.id), each.tag) for each in said_in)),
        origin="note" if is_note else "learned" if source.learned else "quoted",
        replaced=replaced,
    )
