"""What a fact can be about. Users see its kind; the finer topic tells which facts compete, and what needs them."""

from backstory.records import FactKind

# In the order of a briefing. The networks' outputs follow this order too, so a change needs a new fit.
_TOPICS: dict[FactKind, str] = {
    "health": "allergy condition medication pregnancy mobility senses mind sobriety",
    "diet": "diet",
    "limit": "faith money schedule transport legal",
    "identity": "name age gender origin language",
    "home": "place dwelling",
    "household": "partner children pets relatives",
    "work": "job study skill",
    "tools": "computer phone software vehicle gear",
    "style": "length format tone wording method",
    "taste": "food hobby exercise media travel shopping habit",
    "other": "goal background",
}

KINDS = list(_TOPICS)
KIND_OF = {topic: kind for kind, topics in _TOPICS.items() for topic in topics.split()}
TOPICS = list(KIND_OF)
