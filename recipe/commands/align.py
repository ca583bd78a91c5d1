"""Find when each word of a known text was spoken."""

import argparse
import os

from recipe.base.files import read_text
from recipe.commands.transcribe import FORMAT_NAMES, add_model_arguments, audio_source, is_file_name


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("audio", metavar="AUDIO", help="an audio file, or - for standard input")
    parser.add_argument("text", metavar="TEXT", help="what is said: a text file, or the words themselves")
    parser.add_argument("--format", choices=FORMAT_NAMES, default="text", help="text is a line a word (the default)")


def main(arguments: argparse.Namespace) -> None:
    from recipe.speech.inference import Transcriber
    from recipe.speech.inference.formats import FORMATS

    is_file = is_file_name(arguments.text) and (" " not in arguments.text or os.path.isfile(arguments.text))
    text = read_text(arguments.text) if is_file else arguments.text
    transcriber = Transcriber(arguments.model, device=arguments.device, pronunciations=arguments.pronunciations)
    transcript = transcriber.align(audio_source(arguments.audio), text)
    print(FORMATS[arguments.format].write(arguments.audio, transcript), end="")
