"""An MCP server that offers the memory tools for one fixed user."""

from importlib.metadata import version
from typing import Any

from backstory.aio import AsyncUser
from backstory.errors import BackstoryError
from backstory.integrations._extras import needs
from backstory.integrations.tools import MemoryTools, Outcome
from backstory.user import User

with needs("mcp"):
    from mcp import types
    from mcp.server.lowlevel import Server
    from mcp.server.stdio import stdio_server

_INSTRUCTIONS = (
    "The user's long-term memory. Call briefing at the start of a conversation. Search when earlier conversations "
    "could matter, and remember lasting facts and where unfinished work stands."
)


def create_server(user: User | AsyncUser) -> Server[Any]:
    """Return the server, for any transport."""
    tools = MemoryTools(user)
    listed = [
        types.Tool(
            name=tool.name,
            description=tool.description,
            input_schema=tool.parameters,
            annotations=types.ToolAnnotations(read_only_hint=tool.read_only, open_world_hint=False),
        )
        for tool in tools.tools
    ]

    async def list_tools(context: object, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=listed)

    async def call_tool(context: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            outcome = await tools.acall(params.name, params.arguments or {})
        except BackstoryError as error:
            outcome = Outcome(str(error), failed=True)
        return types.CallToolResult(content=[types.TextContent(text=outcome.text)], is_error=outcome.failed)

    return Server(
        "backstory",
        version=version("backstory"),
        instructions=_INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


async def serve_stdio(user: User | AsyncUser) -> None:
    """Serve on standard input and output until the client closes them."""
    server = create_server(user)
    async with stdio_server() as (read, write):
        await server.run(read, write, server.create_initialization_options())
