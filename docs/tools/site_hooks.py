"""Puts the notebooks and the changelog, which lie beside the docs, into the site."""

from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[2]


def on_files(files, config):
    for path in [ROOT / "CHANGELOG.md", *ROOT.glob("notebooks/*.ipynb")]:
        files.append(File.generated(config, str(path.relative_to(ROOT)), abs_src_path=str(path)))
    return files


def on_page_markdown(markdown, **_):
    for outside in ("notebooks/", "CHANGELOG.md"):
        markdown = markdown.replace(f"../{outside}", outside)
    return markdown.replace("](docs/", "](")
