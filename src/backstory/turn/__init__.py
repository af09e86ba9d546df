"""One round trip to a model, as a pipeline of functions that take and return frozen values:

    load -> reconcile -> fit -> recall -> (the caller sends the prompt) -> record

`modes/` has one driver of those steps for each owner of the history: Backstory, the application or the provider.
Nothing here calls a model or touches the network, so the wrapper, the proxy and the integrations all use it.
"""

from backstory.turn.modes.application_owned import ApplicationOwned
from backstory.turn.modes.backstory_owned import BackstoryOwned
from backstory.turn.modes.provider_owned import ProviderOwned
from backstory.turn.request import Origin, Request, Scope
from backstory.turn.round_trip import RoundTrip
from backstory.turn.services import Services

__all__ = ["BackstoryOwned", "Origin", "Request", "RoundTrip", "Scope", "Services", "begin"]


def begin(services: Services, request: Request) -> RoundTrip:
    """Run the steps up to the prompt, for a scope that has a user, a conversation or both."""
    if request.scope.conversation is None:
        return ApplicationOwned.begin(services, request)
    if request.wire.provider_has_history(request.body):
        return ProviderOwned.begin(services, request)
    return BackstoryOwned.begin(services, request)
