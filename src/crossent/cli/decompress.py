"""`crossent decompress`: restore a compressed file."""

from typing import Annotated

from typer import Argument

from crossent.cli.compress import Force, output_option, report_output
from crossent.cli.options import AlwaysBits, Html, Json, value_option
from crossent.cli.text import Device, Tokenizer, quieten_transformers


def decompress(
    file: Annotated[str, Argument(metavar="FILE", help="A compressed file, or - for stdin.")],
    out: Annotated[str | None, output_option("FILE without .xent")] = None,
    force: Force = False,
    model: Annotated[
        str | None, value_option("--model", "NAME", "The file's model, if it is not the default.")
    ] = None,
    tokenizer: Tokenizer = None,
    batch_size: Annotated[
        int | None, value_option("--batch-size", "N", "Segments at a time; fewer take less memory.")
    ] = None,
    device: Device = None,
    json: Json = False,
    html: Html = None,
    bits: AlwaysBits = False,
) -> None:
    """Restore a compressed file exactly, or write nothing."""
    from crossent.coding.compression import api

    out = out or api.original_name(file)
    output = report_output(file, out, force, json, html)
    quieten_transformers()
    result = api.decompress_file(
        file, out, model, force=force, tokenizer=tokenizer, batch_size=batch_size, device=device
    )
    output.show(result, printing=not api.is_standard_output(out))
