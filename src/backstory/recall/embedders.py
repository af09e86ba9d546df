"""What turns text into vectors: the protocol for your own, an ONNX model, and an OpenAI-compatible service."""

from backstory.recall.embed.encoder import Encoder
from backstory.recall.embed.protocol import Embedder
from backstory.recall.embed.remote import OpenAIEmbedder

__all__ = ["Embedder", "Encoder", "OpenAIEmbedder"]
