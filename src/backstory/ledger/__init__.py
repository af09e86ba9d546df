"""Every storage rule, written once over any store. No other code knows a key, or how a row is encoded.

A store keeps one *shelf* of opaque rows for each owner. `schema` says which rows there are, and `migrations` brings
older ones up to date. The other modules read and commit them, and hand out the values in `rows`:

    conversations/   logs: appends, branches, digests and threads
    listing          a user's conversations, newest first
    notes            facts kept outside any conversation
    sources, feed    entries and notes as text, by reference or all of them in turn
    facts, standing  what the profile is made from, and what each turn reads of it
    derivations      what is made from sources, and how it goes with them
    erasure/         each erasure as one commit

Every commit is conditional on the shelf's epoch, so work that began before an erasure cannot land after it.
"""
