"""Prints layers.txt: each layer class, unit and loss of the generated reference, and each option with its default."""

import re
import subprocess
import sys

command = [sys.executable, "-m", "recipe.returnn.layers.reference"]
names = []
for line in subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines():
    if line.startswith("#"):
        names = re.findall(r"`(\w+)`", line) or ["every-loss"]
        print("".join(f"{name}\n" for name in names if "`" in line), end="")
    elif row := re.fullmatch(r"\| `(\w+)` \|.*\| (?:`(.*)`|required) \|", line):
        for name in names:
            print(f"{name} {row[1]}")
            if row[2]:
                print(f"{name} {row[1]}={row[2]}")
