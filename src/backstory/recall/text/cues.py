"""English wording that tells what kind of thing a message says or a query asks, whatever its topic.

The ranker learns what each cue is worth. The patterns read lower-case text.
"""

import re


def _compile(**patterns: str) -> dict[str, re.Pattern[str]]:
    return {name: re.compile(rf"\b(?:{pattern})\b") for name, pattern in patterns.items()}


MESSAGE = _compile(
    first_person=r"i|my|we|our",
    second_person=r"your?",
    taste=r"(?:i|we)(?:'m|'ve| am| have| do)? (?:\w+ ){0,2}(?:prefer|like|love|enjoy|hate|dislike|detest|despise|loathe"
    r"|adore|fan|into|passion\w*)(?<!would like)(?<!would love)|my favou?rite|preference",
    limit=r"allerg\w+|intoleran\w+|averse|aversion|phobi\w+|(?:i|we)(?:'m|'ve| am| have)? (?:\w+ ){0,2}(?:avoid|refuse"
    r"|never|only|always|cannot|can't|don't|do not|won't|will not|unable|afraid|strictly|must"
    r"|require|suffer|hate|dislike"
    r"|vegan|vegetarian|diabet\w+|pregnant|no longer|not)|from now on|^(?:please )?(?:always|never)",
    identity=r"my name|call me|i(?:'m| am) (?:an?|from|\d\d)|i (?:live|work|study|own)|i have (?:an?|two|three)"
    r"|^(?:(?:hi|hello|hey)\W+)?(?:i'm|i am|this is) \w+(?=[.,!]|$| and| from)",
    event=r"(?:i|we)(?:'ve| have)? (?:\w+ )?(?:\w{2,}[^e\W]ed|went|got|had|took|made|bought|saw|met"
    r"|won|did|been|began)",
    plan=r"(?:i|we)(?:'m|'re| am| are)? (?:\w+ )?(?:plan\w*|going to|gonna|hop(?:e|ing) to|thinking (?:of|about))",
    time=r"yesterday|today|tonight|tomorrow|ago|recently|lately|since|(?:last|next|this) (?:\w+day|night|week\w*|month"
    r"|year|summer|winter|spring|fall)|(?:days|weeks|months|years)",
    number=r"\d+\w*|two|three|four|five|six|seven|eight|nine|ten|twice|dozen",
    request=r"(?:can|could|would) you|do you have any|please|how (?:do|can|should) i|^(?:write|explain|give|tell|list)",
)

QUERY = _compile(
    personal=r"i|my|mine|we|our|for me|for us|about me",
    past=r"did|was|were|had|ago|(?:have|has) (?:i|we)|i've|earlier|previous\w*|remember|remind|recall|last|again",
    advice=r"recommend\w*|suggest\w*|advice|tips?|ideas?|should (?:i|we)|best|good|options?|help me|plan|find me|book"
    r"|what (?:are some|can i|could i)|(?:how|where) (?:can|do) i|looking for|i (?:want|need)|i'd like",
    of_assistant=r"you (?:\w+ )?(?:said|told|gave|wrote|made|\w{3,}ed)|(?:did|have) you|your (?:\w+ )?(?:answer|advice"
    r"|suggestion|recommendation)s?|(?:our|the) (?:previous|last|earlier) (?:chat|conversation)"
    r"|we (?:discussed|talked)",
    when=r"when|how long|what (?:date|day|time|year|month)|which (?:day|year|month)"
    r"|how many (?:days|weeks|months|years)",
    amount=r"how (?:many|much|often|old)|total|number",
    several=r"(?:what|which) (?:\w+ )?\w{2,}[^s\W]s (?:has|have|does|do|did|are)|all|both|kinds|types|order",
    latest=r"now|current\w*|latest|recent\w*|still|these days|so far",
    identity=r"who (?:am i|i am)|about (?:me|myself)|(?:know|remember) me|my name|am i called",
    resumes=r"continu\w+|carry on|resume|(?:get|go|going|come|coming|i'm|i am) back|pick\w* (?:\w+ )?up"
    r"|le(?:ft|ave) off|next steps?|next(?=\?)|where were we|i'm ready|let's|(?:an|quick) update"
    r"|we (?:\w+ )?(?:were|discussed|talked|made|planned|agreed|did)",
    last_time=r"last time|(?:last|previous|latest|most recent) (?:chat|conversation|session|talk|discussion)|just now"
    r"|where (?:were|did|had) we|i just (?:say|said|ask|asked|tell|told)",
    sums_up=r"sum(?:ming)? (?:\w+ )?up|summar\w+|recap|overview|so far|timeline|in (?:what |which )?order"
    r"|catch me up|everything|all (?:that )?(?:i|we)|walk me through",
    task=r"^(?:please |can you |could you )?(?:write|explain|translate|define|convert|calculate|compute|solve|describe"
    r"|prove|list|name|spell|compare|summari[sz]e|tell me a|give me a)",
)

# These are counted, in the text as it was written.
COUNTED = _compile(
    proper_nouns=r"(?<=[a-z] )[A-Z][a-z]+",
    first_persons=r"I|i|[Mm]y|me|[Ww]e|[Oo]ur",
    second_persons=r"[Yy]our?",
)

# These open and close a stretch of a conversation in which the user's words are not about themselves.
PRETENCE = {
    "pretends": re.compile(
        r"\b(?:(?:let's|lets|we'll|to|can we|we) (?:do an? |start an? )?(?:role.?play|pretend)|^(?:role.?play|pretend)"
        r"|(?:stay|remain) in character|i(?:'ll| will) (?:play|be playing) (?:an?|the|as)"
        r"|you(?:'ll| will)? play (?:an?|the|my)"
        r"|my character is|(?:next|following) messages? (?:is|are|will be)|rollenspiel|juego de rol|jeu de role"
        r"|gioco di ruolo|ролев\w+ игр\w+)\b|角色扮演|ロールプレイ|역할극"
    ),
    "stops_pretending": re.compile(
        r"\b(?:(?:stop|end|done|enough|finish\w*|quit|exit|pause) (?:\w+ ){0,3}(?:role.?play\w*|pretend\w*|game|scene)"
        r"|out of character|ooc|in real life|for real|back to (?:reality|real life))\b"
    ),
}

says_yes_or_no = re.compile(r"(?i)\W*(?:yes|yeah|yep|no|nope)\W*$").match

MESSAGE_NAMES = (*MESSAGE, *PRETENCE, "asks", "ends_asking")
BIT = {name: 1 << i for i, name in enumerate(MESSAGE_NAMES)}
STANDING = BIT["taste"] | BIT["limit"] | BIT["identity"]  # what stays true, and bears on later requests


def counts(text: str) -> bytes:
    """Return how often each of `COUNTED` occurs."""
    return bytes(min(len(pattern.findall(text)), 20) for pattern in COUNTED.values())


def of_message(text: str) -> int:
    """Return a bit for each of `MESSAGE_NAMES` that holds."""
    holds = [
        *(pattern.search(text) for pattern in (*MESSAGE.values(), *PRETENCE.values())),
        "?" in text or "？" in text,
    ]
    holds.append(text.rstrip().endswith(("?", "？")))
    return sum(1 << i for i, found in enumerate(holds) if found)
