"""Convert an exported CTC or hybrid model to ONNX, so that it runs without TensorFlow."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an exported model, such as output/asr/model")
    parser.add_argument("out", metavar="OUT", help="the folder to make")
    parser.add_argument("--format", choices=("onnx",), default="onnx")
    parser.add_argument("--int8", action="store_true", help="quantise the weights, to about a third of their size")


def main(arguments: argparse.Namespace) -> None:
    from recipe.speech.inference.onnx_export import export_onnx

    print(f"Wrote {arguments.out}.", export_onnx(arguments.model, arguments.out, int8=arguments.int8))
