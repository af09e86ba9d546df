"""Puts the parts together. An `Engine` is what a Memory owns, and a `Binding` is an engine as one caller uses it."""

from backstory.engine.binding import Binding, Handle, binding_of
from backstory.engine.lifecycle import Engine
from backstory.engine.settings import Settings

__all__ = ["Binding", "Engine", "Handle", "Settings", "binding_of"]
