"""Prints the systemd drop-in that shows the service those of a configuration's sources that its unit would hide."""

import sys
from itertools import takewhile
from pathlib import Path

from spoolwatch.config.loading import load_config

HIDDEN = {Path("/etc"), Path("/srv"), Path("/var")}

print("# Written by deploy/install from the configured sources.\n[Service]")
for source in load_config(Path(sys.argv[1])).sources:
    for path in map(Path, filter(None, (source.path, getattr(source, "folders", None)))):
        fixed = Path(*takewhile(lambda part: not set(part) & set("*?[{"), path.parts))
        # A file is rotated, and may not be there yet.
        folder = fixed if fixed != path or path.is_dir() else path.parent
        if HIDDEN.intersection(folder.parents):
            quoted = str(folder).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
            print(f'BindReadOnlyPaths="-{quoted}"')
