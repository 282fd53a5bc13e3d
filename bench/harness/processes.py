"""What Linux says of a running process."""

import os
import re
from pathlib import Path


def cpu_seconds(pid: int) -> float:
    """Of all its threads, those that have ended included."""
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def resident_bytes(pid: int, kind: str = "VmRSS") -> int:
    """0 once it has ended. `RssAnon` leaves out the pages of files, such as the program's code."""
    found = re.search(rf"{kind}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1024 if found else 0
