"""Gemini's generateContent, on its own API and on Vertex."""
