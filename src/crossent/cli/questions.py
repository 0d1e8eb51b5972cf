"""`crossent questions`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from crossent.cli.options import AlwaysBits, Dot, Encoding, Html, Json, Out, Output
from crossent.errors import CrossentError
from crossent.report import visible
from crossent.units import counted

if TYPE_CHECKING:
    from crossent.coding import Step


def questions(
    file: Annotated[str, Argument(metavar="FILE", help="A table of things and their attributes.")],
    name: Annotated[str | None, Option(metavar="COL", help="The items' names.")] = None,
    weight: Annotated[str | None, Option(metavar="COL", help="How likely each item is.")] = None,
    believed: Annotated[
        str | None, Option(metavar="COL", help="Build the tree for these weights instead.")
    ] = None,
    ignore: Annotated[
        list[str] | None, Option(metavar="COL", help="Do not ask about this column. Repeatable.")
    ] = None,
    time_limit: Annotated[
        float, Option(metavar="S", help="Return the best tree so far after so many seconds.")
    ] = 10.0,
    play: Annotated[bool, Option("--play", help="Ask the questions, one by one.")] = False,
    json: Json = False,
    dot: Dot = False,
    html: Html = None,
    out: Out = None,
    encoding: Encoding = "utf-8",
    bits: AlwaysBits = True,
) -> None:
    """Find the yes/no questions that pick out an item of a table soonest."""
    from crossent import coding

    output = Output(json, html, out, inputs=[file], dot=dot)
    if play and file == "-":
        raise CrossentError(
            "--play reads your answers from standard input. Give the table as a file."
        )
    if play and (json or dot) and not out:
        raise CrossentError("--play needs the screen. Send --json or --dot to a file with -o OUT.")
    strategy = coding.questions(
        file,
        name=name,
        weight=weight,
        believed=believed,
        ignore=ignore or (),
        time_limit=time_limit,
        encoding=encoding,
    )
    output.show(strategy, printing=not play)
    if play:
        _play(strategy.tree)


def _play(tree: Sequence["Step"]) -> None:
    """Walk down the tree as the player answers. The last answer can be undone too."""
    from crossent.coding.tree import game_nodes

    nodes, path = game_nodes(tree), [0]
    print("Think of an item. Answer y (yes), n (no), u (undo) or q (quit).")
    while True:
        node = nodes[path[-1]]
        if node.yes is None or node.no is None:
            print(
                visible(node.text), f"That took {counted(len(path) - 1, 'question')}.", node.detail
            )
            moves, reply = {}, _ask("Press u to undo, or Enter to finish.") or "quit"
        else:
            moves = {"yes": node.yes, "no": node.no}
            reply = _ask(f"[{node.detail}] {visible(node.text)}")
        if reply == "quit":
            return
        if reply in moves:
            path.append(moves[reply])
        elif reply == "undo" and len(path) > 1:
            path.pop()
        else:
            print("There is nothing to undo." if reply == "undo" else "Answer y, n, u or q.")


def _ask(prompt: str) -> str:
    """Read a reply, expanding y, n, u and q to their words. The end of input means quit."""
    try:
        typed = input(prompt + " ").strip().lower()
    except EOFError:
        print()
        return "quit"
    return {"y": "yes", "n": "no", "u": "undo", "q": "quit"}.get(typed, typed)
