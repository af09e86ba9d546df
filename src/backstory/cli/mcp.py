"""The command that serves the memory tools to an MCP client."""

from backstory.cli.options import DEFAULT_USER, Namespace, Store, User, open_memory
from backstory.errors import BackstoryError


def mcp(store: Store = None, user: User = DEFAULT_USER, namespace: Namespace = None) -> None:
    """Serve the memory tools over MCP on stdio."""
    import asyncio

    try:
        from backstory.integrations.mcp import serve_stdio
    except ImportError as error:
        raise BackstoryError(str(error)) from None
    with open_memory(store, namespace) as memory:
        asyncio.run(serve_stdio(memory.user(user)))
