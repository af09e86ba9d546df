"""OpenAI Responses, where a message is any input or output item."""
