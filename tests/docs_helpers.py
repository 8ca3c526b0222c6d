"""The examples in the README and the docs."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def run_python_examples(page):
    """Return the names that the page's examples define."""
    namespace = {}
    exec("\n".join(extract_code_blocks(page, "python")), namespace)
    return namespace


def extract_command_lines(page):
    """Yield the arguments of each `emseg` line, and the file that it redirects to."""
    for line in "".join(extract_code_blocks(page, "sh")).replace("\\\n", " ").splitlines():
        if match := re.match(r"(?:\w+=\S* )*emseg (.*?)(?: > (\S+).*)?$", line):
            yield shlex.split(match[1], comments=True), match[2]
