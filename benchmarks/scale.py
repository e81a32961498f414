"""Time per file and peak memory of index and pack, on generated files."""

from measuring import argument_parser, command, scratch_folder, write_config, write_noise


def main(scratch, counts):
    images, written, seconds_per_file = scratch / "images", 0, []
    for count in counts:
        write_noise(images, range(written, count), 32)
        written = count
        pack = {"size": [32, 32], "batch_size": 1024}
        root = write_config(scratch / str(count), images, pack=pack)
        cost = command(["pipeline-alex", "pack"], root)
        seconds_per_file.append(cost.seconds / count)
        first, last = seconds_per_file[0], seconds_per_file[-1]
        print(
            f"{count:,} files: {cost.seconds:.0f} s, {last * 1e6:.0f} µs each "
            f"({last / first:.2f} times the first), peak {cost.peak_megabytes:,.0f} MB",
            flush=True,
        )


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("counts", type=int, nargs="*", default=[60_000, 600_000], help="ascending")
    options = parser.parse_args()
    with scratch_folder() as folder:
        main(folder, options.counts)
