"""Makes sources' analyses with their vectors, each from the model for its language."""

import hashlib
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from backstory.ledger.sources import Source
from backstory.recall.embed.model import Model, Models
from backstory.recall.index import analysis
from backstory.recall.index.cutting import worth_embedding
from backstory.recall.text.boilerplate import Ranges
from backstory.recall.text.language import primary


class Derived(NamedTuple):
    """A source that the embedder failed on is in neither."""

    analyses: dict[str, bytes]  # by id
    deferred: list[str]  # the ids of those whose model is not loaded


class Analyzer:
    """Shared by every index of a `Memory`. Thread-safe."""

    def __init__(self, language: str, models: Models) -> None:
        self.language, self.models = primary(language), models
        made_by = analysis.LAYOUT, self.language, [model.name for model in models.all]
        self.signature = hashlib.sha256(repr(made_by).encode()).hexdigest()[:12]

    def derive(
        self, sources: Sequence[Source], boilerplate: Mapping[str, Ranges], fetch: Callable[[Model], object]
    ) -> Derived:
        """`fetch` is called with a model that is needed and not loaded."""
        by_model: dict[Model | None, list[tuple[Source, analysis.Analysis]]] = defaultdict(list)
        for source in sources:
            found = analysis.analyze(source, self.language, boilerplate.get(source.id, ()))
            by_model[self.models.of(found.language)].append((source, found))
            time.sleep(0)  # hands over the GIL, or an event loop would wait out each thread's whole time slice
        derived = Derived({}, [])
        for model, analysed in by_model.items():
            # An assistant's translation is no reason to fetch a model for someone who writes only English.
            if model and not model.ready and any(source.role in ("user", "note") for source, _ in analysed):
                fetch(model)
            if model and model.ready:
                texts = (worth_embedding(source, found.boilerplate) for source, found in analysed)
                for (source, found), packed in zip(analysed, model.meaning.pack(texts), strict=True):
                    if packed:
                        derived.analyses[source.id] = analysis.encode(
                            replace(found, vectors=packed[0], scales=packed[1])
                        )
            elif model and model.wanted:
                derived.deferred.extend(source.id for source, _ in analysed)
            else:
                derived.analyses.update((source.id, analysis.encode(found)) for source, found in analysed)
        return derived
