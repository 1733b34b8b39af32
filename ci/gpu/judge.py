"""`judge.py KNOWN REPORT...` fails unless each verdict is a checked pass or exactly as known."""

import json
import sys
from pathlib import Path


def surprises(known: list[list[str]], path: str) -> list[str]:
    report = json.loads(Path(path).read_text())
    versions = {subject["subject"]: subject["version"] or "" for subject in report["subjects"]}
    found = [] if report["results"] and not report["interrupted"] else [f"{path} is not whole"]
    for result in report["results"]:
        version, case, start = versions[result["subject"]], result["case"], result["start"]
        rows = (row for row in known if version.startswith(row[0]) and row[1:3] == [case, start])
        expected = next((row[3] for row in rows), "pass")
        if result["verdict"] != expected:
            found.append(f"{version}: {case} ({start}) is {result['verdict']}, not {expected}")
        elif result["results_checked"] is False:
            found.append(f"{version}: {case} ({start}) did not launch its kernels")
    return found


def main(known_file: str, *reports: str) -> int:
    lines = (line for line in Path(known_file).read_text().splitlines() if line.strip())
    known = [[field.strip() for field in line.split("|")] for line in lines if line[0] != "#"]
    found = [surprise for report in reports for surprise in surprises(known, report)]
    print("\n".join(found) or "every verdict is as known")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
