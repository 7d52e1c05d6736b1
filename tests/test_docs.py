"""Run the manual's examples and the doctests, and check the manual's links.

A page's `sh` and `python` blocks run in order, in one temporary directory. A block that begins
with a comment such as `# mine.py` is saved under that name instead. Commands in `text` blocks need
external data, a cluster or a long time, so they are validated but not run.
"""

import doctest
import importlib
import re
import shlex
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from alansim.cli import cli

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
PAGES_REQUIRING_EXAMPLES = [
    "README.md",
    "docs/concepts/meta-learning.md",
    "docs/concepts/snap-drift.md",
    "docs/guides/fewshot.md",
    "docs/guides/python.md",
    "docs/guides/studies.md",
    "docs/guides/writing-a-learner.md",
    "docs/reference/bundled-scenarios.md",
    "docs/reference/results.md",
    "docs/tutorial.md",
]
DOCTEST_MODULE_NAMES = sorted(
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for package in ("alansim", "learners")
    for path in (ROOT / package).rglob("*.py")
    if ">>> " in path.read_text()
)


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    for name in ("scenarios", "examples"):
        shutil.copytree(ROOT / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ALANSIM_CACHE", str(tmp_path / "cache"))


def parametrize_pages(pages):
    pages_by_name = {str(page.relative_to(ROOT)): page for page in pages}
    return pytest.mark.parametrize("page", list(pages_by_name.values()), ids=list(pages_by_name))


def find_code_blocks(page):
    """Return the language and the code of each fenced block."""
    return re.findall(r"^```(\S*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def parse_commands(code, program="alansim"):
    """Return the arguments of each line of `code` that calls `program`."""
    lines = code.replace("\\\n", " ").splitlines()
    calls = [line for line in lines if line.startswith(f"{program} ")]
    return [shlex.split(line, comments=True)[1:] for line in calls]


def iterate_steps(page):
    """Yield ("save", file name, text), ("python", code) or ("sh", arguments), in page order."""
    for language, code in find_code_blocks(page):
        if file_comment := re.match(r"# (\S+\.(py|yaml))\n", code):
            yield "save", file_comment[1], code
        elif language == "python":
            yield "python", code
        # test_examples.py installs the example package in an isolated directory.
        elif language == "sh" and "pip install" not in code:
            yield from (("sh", arguments) for arguments in parse_commands(code))


def has_examples(page):
    return any(kind != "save" for kind, *_ in iterate_steps(page))


def find_unexecuted_commands(page, program):
    text = "".join(code for language, code in find_code_blocks(page) if language == "text")
    return parse_commands(text, program)


def iterate_links(page):
    """Yield the path and the anchor of each relative link."""
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        file, _, anchor = target.partition("#")
        yield (page.parent / file).resolve() if file else page, anchor


def shorten_command(arguments):
    """Reduce seeds and meta-training. The last value of a repeated option takes effect."""
    command = arguments[0]
    if command in ("compare", "sweep") and "--train-seeds" not in arguments:
        arguments = [*arguments, "--seeds", "2"]
    names_meta_learner = {"laanil", "mlo-maml"} & set(arguments)
    uses_default_learners = command == "compare" and "-l" not in arguments
    if command in ("run", "compare", "sweep") and (names_meta_learner or uses_default_learners):
        arguments = [*arguments, "--set", "learner.iterations=3", "--set", "epochs=8"]
    return arguments


@parametrize_pages(filter(has_examples, PAGES))
@pytest.mark.usefixtures("working_directory")
def test_examples_run(page):
    namespace = {"__name__": "example"}
    for step in iterate_steps(page):
        match step:
            case "save", file_name, text:
                Path(file_name).write_text(text)
            case "python", code:
                exec(compile(code, str(page), "exec"), namespace)
            case "sh", arguments:
                result = CliRunner().invoke(cli, shorten_command(arguments), catch_exceptions=False)
                assert result.exit_code == 0, f"{arguments}\n{result.output}"


@pytest.mark.parametrize("module_name", DOCTEST_MODULE_NAMES)
@pytest.mark.usefixtures("working_directory")
def test_doctests_pass(module_name):
    options = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    result = doctest.testmod(importlib.import_module(module_name), optionflags=options)
    assert result.attempted, "doctest did not collect the module's examples"
    assert not result.failed


def test_required_pages_have_examples():
    assert [name for name in PAGES_REQUIRING_EXAMPLES if not has_examples(ROOT / name)] == []


def test_examples_are_in_blocks_of_a_tested_language():
    for page in PAGES:
        for language, code in find_code_blocks(page):
            assert language in ("sh", "text") or not parse_commands(code), (page, code)
            has_import = re.search(r"^import ", code, re.MULTILINE)
            assert language in ("python", "text") or not has_import, (page, code)


@parametrize_pages(page for page in PAGES if find_unexecuted_commands(page, "alansim"))
def test_unexecuted_commands_use_existing_options(page):
    for name, *arguments in find_unexecuted_commands(page, "alansim"):
        command = cli.get_command(None, name)
        if name == "fewshot":
            command = command.get_command(None, arguments[0])
        options = {"--help"}
        for parameter in command.params:
            options.update(parameter.opts, parameter.secondary_opts)
        assert {argument for argument in arguments if argument.startswith("--")} <= options


def test_source_paths_exist():
    pattern = r"(?<![\w/.-])(?:alansim|benchmarks|docs|examples|learners|tests)/[\w/-]+\.\w+"
    paths = {path for page in PAGES for path in re.findall(pattern, page.read_text())}
    paths = {path for path in paths if not path.endswith(".md")}
    assert paths
    assert [path for path in sorted(paths) if not (ROOT / path).exists()] == []


@parametrize_pages(page for page in PAGES if any(iterate_links(page)))
def test_link_targets_exist(page):
    for path, anchor in iterate_links(page):
        assert path.exists(), path
        # The built site contains only docs/.
        assert page.parent == ROOT or path.is_relative_to(DOCS), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            anchors = {re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in headings}
            assert anchor in anchors, (path, anchor)


def test_readme_links_to_every_page():
    linked_paths = {path for path, _ in iterate_links(ROOT / "README.md")}
    assert set(DOCS.rglob("*.md")) - linked_paths <= {DOCS / "index.md"}
