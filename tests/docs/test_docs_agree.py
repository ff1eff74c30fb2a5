"""The links, paths, options and names in the docs are the product's, and none is left out."""

import re
import sys

import pytest
from command import BUILD, ROOT, call
from manual import PAGES, PROGRAM, SHELL, commands_in, fenced, help_texts, inline, name_of, prose

OPTION = re.compile(r"(?<![\w-])--[a-z][\w-]*")
VERBS = [verb for verb in help_texts() if verb]
each_page = pytest.mark.parametrize("page", PAGES, ids=name_of)

# These pages also name the flags of trainers, launchers and servers.
OTHERS_FLAGS = {
    f"docs/{page}.md" for page in ("export", "import", "serving", "torchtitan-files", "rl-files")
}
TRAINERS_FLAGS = {"--save", "--load", "--log-interval", "--output_dir", "--push_to_hub"}


def options_of(verb):
    return set(re.findall(r"^ +(?:-\w, *)?(--[\w-]+)", help_texts()[verb], re.MULTILINE))


def anchors(page):
    """As GitHub makes them."""
    found = []
    for heading in re.findall(r"^#+ (.*)", prose(page), re.MULTILINE):
        slug = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        found.append(next(a for a in (slug, *(f"{slug}-{n}" for n in (1, 2, 3))) if a not in found))
    return found


def links(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@each_page
def test_every_link_resolves(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_links_to_every_page():
    assert set(PAGES[1:]) <= {target for target, _ in links(PAGES[0])}


def test_every_path_into_the_repository_exists():
    ours = {path.name for path in ROOT.iterdir() if not path.name.startswith((".", "build"))}
    paths = [(where, text.split()[0]) for where, text in inline() if re.match(r"\w+/", text)]
    assert [
        (where, path)
        for where, path in paths
        if path.split("/")[0] in ours
        and not path.endswith(".csv")  # published runs, which lie elsewhere
        and not any(ROOT.glob(path.rstrip("/")))
    ] == []


@pytest.mark.parametrize("verb", help_texts(), ids=lambda verb: verb or "autotune")
def test_every_option_is_in_the_docs_and_help_fits_a_screen(verb):
    """In command.md, or on the page that its table of verbs links to, or one beyond that."""
    text = (ROOT / "docs/command.md").read_text()
    if verb:
        link = re.search(rf"^\| \[`{verb}`\]\(([^#)]*)", text, re.MULTILINE)[1]
        pages = [link or "command.md", *(["hardware.md"] if verb == "profile" else [])]
        text += "".join((ROOT / "docs" / page).read_text() for page in pages)
    assert "--help" in options_of(verb)
    assert options_of(verb) - set(OPTION.findall(text)) == set()
    assert max(map(len, help_texts()[verb].splitlines())) <= 100


def test_a_verb_is_named_only_with_options_that_it_has():
    """This covers the synopses and mentions, which cannot be run."""
    blocks = [block for block in fenced(*SHELL) if "autotune " in block.text]
    lines = [(where, line) for where, text in blocks for line in commands_in(text)]
    for where, text in [*lines, *inline()]:
        named = re.match(rf"({PROGRAM} )?([a-z]+)\b(?![.:=_/-])(.*)", text, re.DOTALL)
        if named and (named[1] or named[2] in VERBS):
            assert named[2] in VERBS, where
            outside_quotes = re.sub(r"'[^']*'", "", named[3])
            assert set(OPTION.findall(outside_quotes)) <= options_of(named[2]), where


def test_an_option_that_stands_alone_exists():
    known = TRAINERS_FLAGS.union(*map(options_of, help_texts()))
    assert [
        (where, text)
        for where, text in inline()
        if OPTION.match(text)
        and where.split(":")[0] not in OTHERS_FLAGS
        and not set(OPTION.findall(text)) <= known
    ] == []


def test_the_generated_tables_are_current():
    call(sys.executable, ROOT / "scripts/write_tables.py", "--check", "--build", BUILD)
