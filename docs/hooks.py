"""What MkDocs needs to make a site of Markdown that is written to be read in the repository.

The site gains the pages at the repository's root, the notebooks with their output, and a reference
page for each table of `api.md`. Links follow those pages to their new places. Formulas become
MathML, which browsers draw with no script.
"""

import hashlib
import html
import json
import os
import posixpath
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe
import jupytext
import nbformat
from latex2mathml.converter import convert
from markdown.extensions.toc import slugify
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import PluginError
from mkdocs.plugins import get_plugin_logger
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page
from nbconvert import MarkdownExporter
from nbconvert.preprocessors import ExecutePreprocessor
from traitlets.config import Config

ROOT = Path(__file__).parents[1]
CACHE = ROOT / ".notebook_cache"
IS_REDUCED = os.environ.get("CI", "").lower() in ("true", "1")  # As for `reduce_in_tests`.

NOTEBOOKS = {f"notebooks/{path.name}": path for path in sorted(ROOT.glob("notebooks/*.py"))}
# From a path in the repository to a page of the site.
PAGES = {
    "README.md": "index.md",
    "CHANGELOG.md": "changelog.md",
    "CONTRIBUTING.md": "contributing.md",
    "LICENSE": "license.md",
    **{source: source.removesuffix(".py") + ".md" for source in NOTEBOOKS},
}
SOURCES = {page: source for source, page in PAGES.items()}

PACKAGE = "gpflow_nnfeatures"
PUBLIC_MODULES = ("kernels", "quadrature", "sklearn", "activations", "plotting")
INDEX_ROW = re.compile(r"^\| `([\w.]+)`(?= \|)", re.MULTILINE)

log = get_plugin_logger("manual")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    contents: dict[str, str | bytes] = dict(reference_pages())
    for source, page in PAGES.items():
        if source in NOTEBOOKS:
            contents |= notebook_files(NOTEBOOKS[source])
        else:
            text = (ROOT / source).read_text("utf-8")
            contents[page] = text if source.endswith(".md") else f"# License\n\n```\n{text}```"
    for uri, content in contents.items():
        files.append(File.generated(config, uri, content=content))
    return files


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    """Point each link at its target's place in the site, and each name in the index at its own."""
    uri = page.file.src_uri
    folder = posixpath.dirname(SOURCES.get(uri, f"docs/{uri}"))

    def moved(link: re.Match[str]) -> str:
        target = posixpath.normpath(posixpath.join(folder, link[0]))
        target = PAGES.get(target, target.removeprefix("docs/"))
        return posixpath.relpath(target, posixpath.dirname(uri) or ".")

    if uri == "api.md":
        markdown = INDEX_ROW.sub(rf"| [`\1`][{PACKAGE}.\1]", markdown)
    # Odd parts are fenced code, in which `table[key](x)` is no link.
    parts = re.split(r"(^```.*?^```)", markdown, flags=re.MULTILINE | re.DOTALL)
    parts[::2] = [re.sub(r"(?<=\]\()[\w./-]+(?=[#)])", moved, part) for part in parts[::2]]
    return "".join(parts)


def on_page_content(content: str, page: Page, **_: Any) -> str:
    """Turn the LaTeX that Arithmatex has marked into MathML."""

    def mathml(formula: re.Match[str]) -> str:
        tag, latex = formula[1], html.unescape(formula[2])
        result = convert(latex, display="block" if tag == "div" else "inline")
        if "\\" in result:
            log.warning(f"{page.file.src_uri} has an unknown command in {latex}")
        return result

    return re.sub(r'<(span|div) class="arithmatex">(.*?)</\1>', mathml, content, flags=re.DOTALL)


def reference_pages() -> Iterator[tuple[str, str]]:
    """A page of docstrings for each section of `api.md` whose table lists names."""
    index = (ROOT / "docs/api.md").read_text("utf-8")
    package = griffe.load(PACKAGE, search_paths=[ROOT])
    listed = {name: package[name] for name in INDEX_ROW.findall(index)}

    public = list(package.exports)
    for module in PUBLIC_MODULES:
        public += [f"{module}.{name}" for name in package[module].exports or ()]
    if missing := [name for name in public if name not in listed]:
        raise PluginError(f"docs/api.md needs a row for each of {missing}.")

    paths = {member.canonical_path for member in listed.values()}
    for section in index.split("\n## ")[1:]:
        title, entries = section.partition("\n")[0], {}
        for name in INDEX_ROW.findall(section):
            entries[name] = listed[name]
            entries |= {r.name: r for r in results(listed[name], package) if r.path not in paths}
        if entries:
            blocks = [directive(name, member, paths) for name, member in entries.items()]
            yield f"reference/{slugify(title, '-')}.md", "\n".join([f"# {title}\n", *blocks])


def results(member: griffe.Object, package: griffe.Module) -> Iterator[griffe.Object]:
    """The classes of ours that a function returns, which users meet without importing them."""
    if member.is_function and isinstance(member.returns, griffe.Expr):
        for part in member.returns.iterate(flat=True):
            if isinstance(part, griffe.ExprName) and part.canonical_path.startswith(PACKAGE):
                result = package[part.canonical_path.removeprefix(f"{PACKAGE}.")]
                if result.is_class:
                    yield result.final_target if result.is_alias else result


def directive(name: str, member: griffe.Object, paths: set[str]) -> str:
    """Ask mkdocstrings for `member`. A class leaves out what a base in `paths` shows already."""
    options: dict[str, Any] = {"heading": name, "members": False}
    if member.is_class:
        shown = {key for base in member.mro() if base.path in paths for key in base.all_members}
        keys = [
            key
            for owner in (member, *member.mro())
            for key, part in owner.members.items()
            if part.has_docstring and (owner is member or key not in shown)
            if not key.startswith("_") or key in ("__call__", "__add__")
        ]
        keys.sort(key=lambda key: key != "from_data")  # It is what most users call.
        options |= {"members": list(dict.fromkeys(keys)), "inherited_members": bool(keys)}
    elif member.is_attribute:
        options["show_if_no_docstring"] = True
    return f"::: {member.path}\n    options: {json.dumps(options)}\n"


class AsInPython(griffe.Extension):
    """mkdocstrings reads the source without running it, so it misses two things that `help` has."""

    def on_class(self, *, cls: griffe.Class, **_: Any) -> None:
        # A method with no docstring has that of the method that it overrides.
        for base in cls.mro():
            for key in cls.members.keys() & base.members.keys():
                cls[key].docstring = cls[key].docstring or base[key].docstring
        # The fields of a named tuple are its arguments.
        if "NamedTuple" in map(str, cls.bases):
            fields = [
                griffe.Parameter(key, annotation=field.annotation, default=field.value)
                for key, field in cls.attributes.items()
                if "property" not in field.labels
            ]
            parameters = griffe.Parameters(griffe.Parameter("self"), *fields)
            cls.set_member("__init__", griffe.Function("__init__", parameters=parameters))


def notebook_files(path: Path) -> dict[str, str | bytes]:
    """A notebook's page and its pictures."""
    notebook = executed(path) if IS_REDUCED else cached(path)
    note = f"The source of this page is `notebooks/{path.name}`. It runs as a script."
    if IS_REDUCED:
        note += " **Here it ran at reduced size, so its results mean little.**"
    notebook.cells.insert(1, nbformat.v4.new_markdown_cell(note))
    text, resources = MarkdownExporter().from_notebook_node(notebook, {"unique_key": path.stem})
    pictures = {f"notebooks/{name}": data for name, data in resources["outputs"].items()}
    return {f"notebooks/{path.stem}.md": text, **pictures}


def cached(path: Path) -> nbformat.NotebookNode:
    """The notebook runs again only when its file changes, or the cache is deleted."""
    stored = CACHE / f"{path.stem}-{hashlib.sha256(path.read_bytes()).hexdigest()[:16]}.ipynb"
    if not stored.exists():
        CACHE.mkdir(exist_ok=True)
        nbformat.write(executed(path), stored)
    return nbformat.read(stored, as_version=4)


def executed(path: Path) -> nbformat.NotebookNode:
    """Run a notebook. It must not raise, must draw a picture, and must not print a NaN."""
    log.info(f"Running notebooks/{path.name}")
    notebook = jupytext.read(path)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with tempfile.TemporaryDirectory() as folder:
        ExecutePreprocessor(
            kernel_name="python3",
            timeout=None,
            coalesce_streams=True,
            config=Config(KernelManager={"transport": "ipc", "ip": f"{folder}/kernel"}),
            # Like a script, a cell shows what it prints and draws, and not its last value.
            extra_arguments=[
                "--InteractiveShell.ast_node_interactivity=none",
                "--matplotlib=inline",
            ],
        ).preprocess(notebook, {"metadata": {"path": folder}})

    outputs = []
    for cell in notebook.cells:
        if cell.cell_type == "code":  # Progress bars go to stderr.
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
            outputs += cell.outputs
    if not any("image/png" in output.get("data", {}) for output in outputs):
        raise PluginError(f"notebooks/{path.name} drew no picture.")
    if any(re.search(r"\bnan\b", output.get("text", "")) for output in outputs):
        raise PluginError(f"notebooks/{path.name} printed nan.")
    return notebook
