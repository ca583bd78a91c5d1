"""Using a trained model: its export as one folder, and from audio to text and word times."""

from recipe.speech.inference.transcriber import Transcriber, Transcript

__all__ = ["Transcriber", "Transcript"]
