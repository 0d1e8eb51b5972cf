"""`crossent text`: judge a language model on text."""

import glob
import logging
import os
import sys
from math import e
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from crossent.cli.options import Bits, Encoding, Html, Json, Out, Output, value_option
from crossent.lm.defaults import DEFAULT_MODEL

# The options of every command that loads a language model.
Model = Annotated[
    str, value_option("--model", "NAME", "A causal model: a name, NAME@REVISION or a folder.")
]
Tokenizer = Annotated[
    str | None, value_option("--tokenizer", "NAME", "For a model that was saved without one.")
]
Device = Annotated[
    str | None, value_option("--device", "NAME", "Such as cpu or cuda:1; by default, the best.")
]


def text(
    files: Annotated[
        list[Path],
        Argument(
            metavar="FILE...",
            help="Text files, folders, - for stdin; or records in JSON Lines, Parquet or CSV.",
        ),
    ],
    model: Annotated[
        list[str] | None,
        value_option(
            "--model",
            "NAME",
            "A causal model: a name, NAME@REVISION, a folder or a GGUF file. Repeat it to rank "
            f"several. [default: {DEFAULT_MODEL}]",
        ),
    ] = None,
    tokenizer: Tokenizer = None,
    protocol: Annotated[
        str,
        value_option("--protocol", "NAME", "rolling, as lm-eval; or hf, the Transformers guide."),
    ] = "rolling",
    context: Annotated[
        int | None,
        value_option(
            "--context", "N", "Tokens in a window: the model's own; for text, up to 2,048."
        ),
    ] = None,
    stride: Annotated[
        int | None, value_option("--stride", "N", "Overlap the windows: each moves on by N tokens.")
    ] = None,
    field: Annotated[
        str | None, value_option("--field", "KEY", "Each record's text is a document.")
    ] = None,
    prompt_field: Annotated[
        str | None,
        value_option("--prompt-field", "KEY", "Text that comes first, and is not scored."),
    ] = None,
    messages: Annotated[
        str | None,
        value_option("--messages", "KEY", "Each record's chat. Only the assistant is scored."),
    ] = None,
    choices: Annotated[
        list[str] | None,
        value_option("--choices", "KEY", "Each record's list of choices, or a key for each one."),
    ] = None,
    answer: Annotated[
        str | None,
        value_option("--answer", "KEY", "The right choice: its position from 0, letter or text."),
    ] = None,
    logprobs: Annotated[
        str | None,
        value_option("--logprobs", "KEY", "Stored log-probabilities, in place of a model."),
    ] = None,
    special_tokens: Annotated[
        bool, Option("--special-tokens", help="Read strings such as <|im_start|> as tokens.")
    ] = False,
    against: Annotated[
        str | None,
        value_option("--against", "NAME", "Compare with another model: KL and difference."),
    ] = None,
    against_tokenizer: Annotated[
        str | None,
        value_option("--against-tokenizer", "NAME", "The other model's, if it has none."),
    ] = None,
    against_dtype: Annotated[
        str | None,
        value_option("--against-dtype", "TYPE", "The other model's type, if not --dtype."),
    ] = None,
    tokens: Annotated[
        Path | None, value_option("--tokens", "OUT", "Write every token (.csv, .tsv, .parquet).")
    ] = None,
    words: Annotated[
        Path | None, value_option("--words", "OUT", "Write every word's surprisal, likewise.")
    ] = None,
    documents: Annotated[
        Path | None, value_option("--documents", "OUT", "Write every document's figures, likewise.")
    ] = None,
    id: Annotated[
        str | None, value_option("--id", "KEY", "Each record's id, to copy to --documents.")
    ] = None,
    batch_size: Annotated[
        int | None,
        value_option("--batch-size", "N", "Windows in a batch; by default, by their length."),
    ] = None,
    device: Device = None,
    dtype: Annotated[
        str | None,
        value_option("--dtype", "TYPE", "float32 (the default), bfloat16, float16 or float64."),
    ] = None,
    scheduler: Annotated[
        str | None,
        value_option("--scheduler", "ADDRESS", "Score on this Dask scheduler's workers."),
    ] = None,
    json: Json = False,
    html: Html = None,
    bits: Bits = False,
    out: Out = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Say how well a language model predicts a text, in numbers that can be compared."""
    names = model or ([] if logprobs else [DEFAULT_MODEL])
    models = (
        Path(name).expanduser() for name in (*names, tokenizer, against, against_tokenizer) if name
    )
    read = [*files, *filter(Path.exists, models)]
    inputs = [f"{glob.escape(str(file))}/**" if file.is_dir() else file for file in read]
    output = Output(json, html, out, inputs, others=[tokens, words, documents])
    from crossent.text import score

    quieten_transformers()
    result = score(
        names if len(names) > 1 else next(iter(names), None),
        files,
        tokenizer=tokenizer,
        protocol=protocol,
        against=against,
        against_tokenizer=against_tokenizer,
        against_dtype=against_dtype,
        context=context,
        stride=stride,
        batch_size=batch_size,
        field=field,
        prompt_field=prompt_field,
        messages=messages,
        choices=choices,
        answer=answer,
        logprobs=logprobs,
        id=id,
        special_tokens=special_tokens,
        tokens=tokens,
        words=words,
        documents=documents,
        device=device,
        dtype=dtype,
        base=2 if bits else e,
        encoding=encoding,
        client=scheduler,
    )
    output.show(result)


def quieten_transformers() -> None:
    """Turn off Transformers' warnings, and its progress bars unless stderr is a terminal.

    It reads the environment when it is imported, which a command may never need to do.
    """
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    # It imports torchao if that is installed, which warns through both of these.
    for name in "torchao", "torch.utils._pytree":
        logging.getLogger(name).setLevel(logging.ERROR)
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        os.environ.setdefault("TQDM_DISABLE", "1")  # Its reader of GGUF files heeds only this.
    if transformers := sys.modules.get("transformers"):
        transformers.logging.set_verbosity_error()
        if not sys.stderr.isatty():
            transformers.logging.disable_progress_bar()
