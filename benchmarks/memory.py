"""Peak memory of pack and train at ten times the data, not counting memory-mapped files."""

import sys
import time
from contextlib import suppress

import psutil
from measuring import argument_parser, scratch_folder, write_config, write_noise


def peak(stage, root):
    """MB, over all of the stage's processes, sampled 50 times a second."""
    process, most = psutil.Popen(["pipeline-alex", stage], cwd=root), 0
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            family = [member.memory_info() for member in (process, *process.children(True))]
            most = max(most, sum(memory.rss - memory.shared for memory in family))
        time.sleep(0.02)
    if process.returncode:
        sys.exit(f"{stage} failed")
    return most / 2**20


def main(scratch, count):
    images, peaks = scratch / "images", {"pack": [], "train": []}
    train = {"model": "linear", "epochs": 1, "device": "cpu"}
    for added in (range(count), range(count, 10 * count)):
        write_noise(images, added, 32)
        root = scratch / str(added.stop)
        write_config(root, images, pack={"size": [128, 128]}, train=train)
        for stage, megabytes in peaks.items():
            megabytes.append(peak(stage, root))
    for stage, (small, large) in peaks.items():
        print(f"{stage}: {small:,.0f} MB, then {large:,.0f} MB: {large / small:.2f} times")


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("count", type=int, nargs="?", default=3000, help="of images, at first")
    options = parser.parse_args()
    with scratch_folder() as folder:
        main(folder, options.count)
