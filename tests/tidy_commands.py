"""Copies a build's compile commands for clang-tidy: without the flags that only GCC knows, and with
a command for each source that is compiled as part of a larger unit."""

import json
import re
import shlex
import sys
from os.path import normpath
from pathlib import Path

build, target = map(Path, sys.argv[1:])
commands = []
for entry in json.loads((build / "compile_commands.json").read_text()):
    command = re.sub(r" (-mmemset-strategy|--param|-Wno-subobject)\S*", "", entry["command"])
    files = [entry["file"]]
    if re.search(r"-unity\d+\.cpp$", entry["file"]):
        files += map(normpath, re.findall(r"#include<(.*)>", (build / entry["file"]).read_text()))
    for file in files:
        own = command.removesuffix(entry["file"]) + shlex.quote(file)
        commands.append({"directory": entry["directory"], "command": own, "file": file})
target.mkdir(exist_ok=True)
(target / "compile_commands.json").write_text(json.dumps(commands))
