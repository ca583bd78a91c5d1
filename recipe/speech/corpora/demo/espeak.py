"""eSpeak NG through its C interface."""

import ctypes
import ctypes.util
import functools
import os
import tempfile
from contextlib import suppress

from recipe.base.errors import DataError

_SYNCHRONOUS_OUTPUT = 2
_DO_NOT_EXIT = 0x8000
_UTF8 = 1
_RATE, _PITCH, _PITCH_RANGE = 1, 3, 4
_Callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)


@functools.cache
def _library() -> tuple[ctypes.CDLL, str | None]:
    """The library, and the folder of its voices, or None for the system's library, which finds them itself."""
    with suppress(ImportError, OSError):
        import espeakng_loader

        return ctypes.CDLL(espeakng_loader.get_library_path()), espeakng_loader.get_data_path()
    if name := ctypes.util.find_library("espeak-ng"):
        return ctypes.CDLL(name), None
    raise DataError("The demo corpus needs eSpeak NG: install espeakng-loader with pip, or your system's espeak-ng.")


def version() -> str:
    info = _library()[0].espeak_Info
    info.restype = ctypes.c_char_p
    return str(info(None).decode())


class Synthesizer:
    """Text to speech. eSpeak NG keeps state between sentences, so only a new process gives the same audio again."""

    def __init__(self) -> None:
        self._library, data = _library()
        if data:
            # The library cuts long paths short, so it gets a link to its data.
            self._links = tempfile.TemporaryDirectory()
            os.symlink(data, os.path.join(self._links.name, "espeak-ng-data"))
        home = os.fsencode(self._links.name) if data else None
        self.sample_rate: int = self._library.espeak_Initialize(_SYNCHRONOUS_OUTPUT, 0, home, _DO_NOT_EXIT)
        if self.sample_rate <= 0:
            raise DataError("eSpeak NG could not load its data")
        # Breath noise is otherwise seeded from the clock. Versions before 1.52 use the C library's generator.
        seed = getattr(self._library, "espeak_ng_SetRandSeed", None) or ctypes.CDLL(None).srand
        seed(ctypes.c_long(1))
        self._chunks: list[bytes] = []
        self._callback = _Callback(self._collect)
        self._library.espeak_SetSynthCallback(self._callback)

    def _collect(self, samples: int | None, count: int, _events: int | None) -> int:
        if samples:
            self._chunks.append(ctypes.string_at(samples, 2 * count))
        return 0

    def set_voice(self, voice: str) -> None:
        if self._library.espeak_SetVoiceByName(voice.encode()):
            raise DataError(f"eSpeak NG has no voice {voice!r}")

    def speak(self, text: str, *, words_per_minute: int, pitch: int, pitch_range: int) -> bytes:
        """16-bit samples at `sample_rate`. Pitch and its range go from 0 to 100."""
        for parameter, value in ((_RATE, words_per_minute), (_PITCH, pitch), (_PITCH_RANGE, pitch_range)):
            self._library.espeak_SetParameter(parameter, value, 0)
        self._chunks.clear()
        data = text.encode()
        if self._library.espeak_Synth(data, ctypes.c_size_t(len(data) + 1), 0, 1, 0, _UTF8, None, None):
            raise DataError(f"eSpeak NG could not say {text!r}")
        return b"".join(self._chunks)
