"""Using a trained model: its export as one folder, and from audio files to text and word times."""

from recipe.transcription.transcriber import Transcriber, Transcript

__all__ = ["Transcriber", "Transcript"]
