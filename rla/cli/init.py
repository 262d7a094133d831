"""`rla init`."""

from __future__ import annotations

import os
from pathlib import Path

import click

from rla.config import CONFIG_FILE
from rla.snapshot.ignore import is_ignored, read_rules
from rla.store.paths import DEFAULT_ROOT, absolute
from rla.text.decoding import unicode_encoding

_TEMPLATE = "config_template.yaml"


@click.command()
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
def init(folder: Path) -> None:
    """Write the private config into FOLDER (default: here), and keep it out of git."""
    config = folder / CONFIG_FILE
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # First, so that the config never exists without being ignored.
        added = _ignore(absolute(folder))
        if _create(config):
            click.echo(f"Wrote {config}, readable by you alone.")
        else:
            click.echo(f"{config} already exists and is left as it is.")
    except OSError as error:
        raise click.ClickException(
            f"Cannot write {error.filename or config} ({error.strerror}). Choose a writable folder."
        ) from None
    if added:
        click.echo(f"Added {CONFIG_FILE} to {folder / '.gitignore'}.")
    click.echo(f'Use it with: rla.start("my-task", config="{CONFIG_FILE}"). Runs go under {DEFAULT_ROOT}/.')


def _create(config: Path) -> bool:
    package = Path(__file__).parent.parent
    # In a wheel the template is inside the package; in a checkout, beside it.
    template = next(path for path in (package / _TEMPLATE, package.parent / _TEMPLATE) if path.exists())
    try:
        with open(config, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(template.read_bytes())
    except FileExistsError:
        return False
    return True


def _ignore(folder: Path) -> bool:
    gitignore = folder / ".gitignore"
    existing = gitignore.read_bytes() if gitignore.exists() else b""
    if not unicode_encoding(existing).startswith("utf-8"):
        raise click.ClickException(
            f"{gitignore} is UTF-16, which git cannot read. Save it as UTF-8 and run this again."
        )
    if is_ignored(read_rules(gitignore, folder), str(folder / CONFIG_FILE), is_directory=False):
        return False
    newline = b"\r\n" if b"\r\n" in existing else b"\n"
    separator = newline if existing and not existing.endswith(b"\n") else b""
    with gitignore.open("ab") as file:
        file.write(separator + CONFIG_FILE.encode() + newline)
    return True
