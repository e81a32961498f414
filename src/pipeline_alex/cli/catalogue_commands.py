"""Commands that ask which product a photo shows."""

import os
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from pipeline_alex.cli.model_commands import Device, Images, ModelFile, Out, Trust, open_model
from pipeline_alex.console import log

CataloguePlace = Annotated[
    Path | None,
    Option(
        "--catalogue",
        help="Labelled images, a table or a project. By default, the release's or this project's.",
    ),
]
Port = Annotated[int, Option(min=0, max=65535, help="0 takes any free one.")]
Host = Annotated[str, Option(help="The address to listen on. Any but loopback needs a token.")]
Token = Annotated[
    str | None, Option(envvar="PIPELINE_ALEX_TOKEN", help="The secret that clients must send.")
]
Names = Annotated[
    list[str] | None, Option("--name", help="Another name that clients know this machine by.")
]


def assign(
    images: Images,
    out: Out,
    catalogue: CataloguePlace = None,
    precision: Annotated[
        float, Option(min=0.5, max=0.9999, help="How often `known` is to be right.")
    ] = 0.95,
    top: Annotated[int, Option(min=1, help="Items per photo.")] = 3,
    model: ModelFile = None,
    device: Device = "auto",
    trust: Trust = None,
) -> None:
    """Write each photo's likeliest item to a CSV file, and whether it is known, new or unsure."""
    from pipeline_alex.serving.batch import find_images
    from pipeline_alex.serving.catalogue import catalogue_for_command
    from pipeline_alex.serving.catalogue_index import check_can_assign
    from pipeline_alex.serving.outputs import check_output
    from pipeline_alex.serving.recording import record_run
    from pipeline_alex.serving.tables import write_assignments

    check_output(out, "assign")
    paths, opened = find_images(images, out), open_model(model, device, trust)
    check_can_assign(opened)
    counts = write_assignments(catalogue_for_command(opened, catalogue), paths, out, precision, top)
    record_run(opened, catalogue, paths, precision, counts)


def accept(catalogue: CataloguePlace = None) -> None:
    """Go on without the photos that the catalogue has lost, when the cut is meant."""
    from pipeline_alex.serving.labelled import LabelledImages
    from pipeline_alex.text import counted

    images = LabelledImages(catalogue)
    if given_up := images.inventory.accept(images.entries):
        log.info(f"The catalogue goes on without {counted(given_up, 'image')}.")
    else:
        log.info("The catalogue has lost nothing.")


class _SearchCommand(TyperCommand):
    """A shell expands `--gallery *.jpg` to many words. No other spare word joins the gallery."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        after_gallery: list[str] = []
        for place, word in enumerate(args):
            if word.partition("=")[0] == "--gallery":
                following = args[place + (1 if "=" in word else 2) :]
                after_gallery += takewhile(lambda other: not other.startswith("-"), following)
        rest = super().parse_args(ctx, args)
        if not ctx.params["gallery"]:
            return rest
        for name in ("catalogue", "where", "box", "out"):
            if ctx.params[name]:
                ctx.fail(f"--{name} is for a catalogue's items. Drop it, or drop --gallery.")
        spare = list(ctx.params["more"] or ())
        if spare and list(map(Path, spare)) != list(map(Path, after_gallery)):
            ctx.fail(
                f"search --gallery takes one query, so it cannot tell what {spare[0]} is for. "
                "--catalogue takes many. For several galleries, write: search QUERY --gallery A B"
            )
        return rest


def search(
    query: Annotated[Path, Argument(metavar="QUERY...", help="Images, or folders of them.")],
    more: Annotated[list[Path] | None, Argument(hidden=True, metavar="")] = None,
    catalogue: CataloguePlace = None,
    where: Annotated[
        list[str] | None, Option(metavar="COLUMN=VALUE", help="Search only these of its images.")
    ] = None,
    box: Annotated[str | None, Option(metavar="X,Y,W,H", help="Search by this part.")] = None,
    out: Annotated[Path | None, Option(help="A .csv or .json file.", dir_okay=False)] = None,
    gallery: Annotated[
        list[Path] | None, Option(help="Search these files or folders instead, by plain cosine.")
    ] = None,
    top: Annotated[int, Option(min=1, help="How many for each query.")] = 10,
    draw: Annotated[Path | None, Option(help="Also draw them, to a .png or .jpg file.")] = None,
    model: ModelFile = None,
    device: Device = "auto",
    trust: Trust = None,
) -> None:
    """Print the catalogue's likeliest items, or a gallery's nearest images, best first."""
    from pipeline_alex.serving import search as searching
    from pipeline_alex.serving.drawing import drawing_format
    from pipeline_alex.serving.outputs import check_output

    check_output(out, "search")
    check_output(draw, "search --draw")
    if draw:
        drawing_format(draw)
    opened, more = open_model(model, device, trust), more or []
    if gallery:
        found = searching.search(opened, query, gallery + more, top, draw)
    else:
        found = searching.search_items(
            opened, [query, *more], catalogue, top, where, box, out, draw
        )
    for line in found.lines:
        typer.echo(os.fsencode(line))
    if found.remark:
        log.info(found.remark)


def similar(
    out: Out,
    top: Annotated[int, Option(min=1, max=1000, help="How many for each product.")] = 10,
    same: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Only those that share its value here.")
    ] = None,
    catalogue: CataloguePlace = None,
    model: ModelFile = None,
    device: Device = "auto",
    trust: Trust = None,
) -> None:
    """Write, for each product, the others that look most like it to a CSV file."""
    from pipeline_alex.serving.catalogue import catalogue_for_command
    from pipeline_alex.serving.outputs import check_output
    from pipeline_alex.serving.similar import write_similar

    check_output(out, "similar")
    index = catalogue_for_command(open_model(model, device, trust), catalogue).index
    write_similar(index, out, top, same or [])


def serve(
    catalogue: CataloguePlace = None,
    port: Port = 8000,
    host: Host = "127.0.0.1",
    token: Token = None,
    names: Names = None,
    model: ModelFile = None,
    device: Device = "auto",
    trust: Trust = None,
) -> None:
    """Answer over HTTP, with a page at / and the routes described at /docs."""
    from pipeline_alex.web.guards import Access

    access = Access(host, token, tuple(names or ()))

    from pipeline_alex.serving.live import Live
    from pipeline_alex.web.serve import serve_app
    from pipeline_alex.web.site import listen, run

    with listen(access, port) as listener:  # first, since a catalogue can take minutes
        live = Live(lambda: open_model(model, device, trust), catalogue)
        with live.watched():
            run(serve_app(live, access), access, listener)


def review(
    filed: Annotated[
        Path | None, Argument(metavar="[FILED.csv]", help="What assign wrote, to file its photos.")
    ] = None,
    port: Port = 8001,
    host: Host = "127.0.0.1",
    token: Token = None,
    names: Names = None,
    model: ModelFile = None,
    device: Device = "auto",
    trust: Trust = None,
) -> None:
    """Go through the proposals, or file new photos, in a browser.

    The answers go to config/corrections.csv.
    """
    from pipeline_alex.web.guards import Access
    from pipeline_alex.web.review import review_app
    from pipeline_alex.web.site import listen, run
    from pipeline_alex.workspace import Project

    access, project = Access(host, token, tuple(names or ())), Project.open()
    with listen(access, port) as listener:  # first, since a catalogue can take minutes
        if filed is None:
            from pipeline_alex.review.session import Review

            run(review_app(Review(project), access), access, listener)
            return

        from pipeline_alex.review.assigned import read_assigned

        photos = read_assigned(filed)

        from pipeline_alex.review.filing import FilingReview
        from pipeline_alex.serving.catalogue import Catalogue

        catalogue = Catalogue(open_model(model, device, trust), project.root)
        filing = FilingReview(project, catalogue, photos)
        run(review_app(filing, access), access, listener)
        log.info(filing.summary())


def add_to(app: typer.Typer) -> None:
    example = "Example: pipeline-alex "
    app.command(epilog=example + "assign new-photos --out filed.csv")(assign)
    searching = example + "search red.jpg --where category=Tops --draw found.png"
    app.command(cls=_SearchCommand, epilog=searching)(search)
    app.command(epilog=example + "similar --out similar.csv --same category")(similar)
    app.command(epilog=example + "serve --port 8000")(serve)
    app.command(epilog=example + "accept")(accept)
    app.command(epilog=example + "review filed.csv")(review)
