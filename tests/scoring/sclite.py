"""Running NIST's sclite, the reference for all counts."""

import re
import shutil
import subprocess

import pytest


def sclite_command():
    command = ["sctk", "sclite"] if shutil.which("sctk") else ["sclite"]
    if not shutil.which(command[0]):
        pytest.skip("sclite is not installed (Debian's package is sctk)")
    return command


def sclite(folder, pairs, *options):
    """For each pair of reference and hypothesis, its alignment as a string such as "CCSDI"."""
    command = sclite_command()
    for side, name in enumerate(("ref", "hyp")):
        lines = [f"{pair[side]} (s-{index})\n" for index, pair in enumerate(pairs)]
        (folder / name).write_text("".join(lines), encoding="utf-8")
    command += ["-r", "ref", "trn", "-h", "hyp", "trn", "-i", "rm", "-e", "utf-8", *options, "-o", "sgml", "stdout"]
    output = subprocess.run(command, cwd=folder, capture_output=True, check=True, encoding="utf-8").stdout
    paths = dict(re.findall(r'<PATH id="\(s-(\d+)\)"[^>]*>(.*?)</PATH>', output, re.DOTALL))
    return ["".join(re.findall(r"(?:^|:)([CSDI]),", paths[str(index)].strip())) for index in range(len(pairs))]
