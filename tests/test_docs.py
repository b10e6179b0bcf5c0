"""Every example in the README and the docs runs.

`python` blocks of a page run in order, as one script, and `sh` blocks run one by one. A comment
before a block may say `file: NAME` to save it, or `not run: REASON`. A page with the comment
`needs: PACKAGE` is skipped without that, and `.ci/run` runs it in an environment of its own.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:<!-- (file|not run): ([^\n]*?) -->\n)?```(\w*)\n(.*?)^```", re.S | re.M)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    for package in re.findall(r"<!-- needs: (\w+) -->", page.read_text()):
        pytest.importorskip(package)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def run(*command):
        environment = {**os.environ, "PATH": search_path}
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{command[-1]}\n{done.stderr}"

    script = ""
    for marker, argument, language, code in BLOCK.findall(page.read_text()):
        if marker == "file":
            (tmp_path / argument).write_text(code)
        elif language == "sh" and not marker:
            run("bash", "-euo", "pipefail", "-c", code)
        elif language == "python" and not marker:
            script += code
    if script:
        run(sys.executable, "-c", script)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
