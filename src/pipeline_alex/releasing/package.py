"""What installs a release: this very package as a wheel, requirements.txt and a Dockerfile."""

import base64
import hashlib
import sys
import zipfile
from importlib import metadata
from pathlib import Path

from pipeline_alex.files import csv_lines, digest, write_text

# The dependencies that it takes to use a release, and to read other labelled images with it.
SERVING_DEPENDENCIES = (
    "charset-normalizer",
    "fastapi",
    "fastapi-offline",
    "fsspec",
    "h5py",
    "numpy",
    "onnxruntime",
    "openpyxl",
    "pillow",
    "pillow-heif",
    "prometheus-client",
    "pydantic",
    "python-multipart",
    "pyyaml",
    "requests",
    "scipy",
    "tqdm",
    "typer",
    "urllib3",
    "uvicorn",
    "xxhash",
)
_PACKAGE = Path(__file__).parents[1]
_DOCKERFILE = """\
FROM python:{python}-slim
WORKDIR /release
COPY requirements.txt *.whl ./
RUN pip install --no-cache-dir -r requirements.txt
COPY . .
USER nobody
ENV XDG_CACHE_HOME=/tmp
EXPOSE 8000
# It starts only with a secret: docker run -p 8000:8000 -e PIPELINE_ALEX_TOKEN IMAGE
CMD ["pipeline-alex", "serve", "--model", ".", "--host", "0.0.0.0", "--port", "8000"]
"""
_IN_IMAGE = ("release.json", "model-*", "catalogue-*", "pictures", "*.whl", "*.txt", "*.md")


def write_package(folder: Path) -> None:
    pins = (f"{name}=={_public_version(name)}" for name in SERVING_DEPENDENCIES)
    lines = [
        "# In a new environment, and in this folder: pip install -r requirements.txt",
        "# These are the versions that the release was checked with.",
        f"./{_write_wheel(folder)}",
        *pins,
    ]
    write_text(folder / "requirements.txt", "".join(f"{line}\n" for line in lines))
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    write_text(folder / "Dockerfile", _DOCKERFILE.format(python=python))
    write_text(folder / ".dockerignore", "*\n" + "".join(f"!{name}\n" for name in _IN_IMAGE))


def _write_wheel(folder: Path) -> str:
    """From the installed files, since an install keeps no sources to build one from."""
    files = {
        path.relative_to(_PACKAGE.parent).as_posix(): path.read_bytes()
        for path in sorted(_PACKAGE.rglob("[!.]*"))
        if path.is_file() and "__pycache__" not in path.parts
    }
    # pip would skip a wheel of the version that it has, even if the code differs.
    code = digest({name: _sha256(data) for name, data in files.items()})
    version = f"{_public_version('pipeline-alex')}+serving.h{code[:8]}"
    about = {
        "METADATA": [
            "Metadata-Version: 2.1",
            "Name: pipeline-alex",
            f"Version: {version}",
            f"Requires-Python: {metadata.metadata('pipeline-alex')['Requires-Python']}",
            *(f"Requires-Dist: {name}" for name in SERVING_DEPENDENCIES),
        ],
        "WHEEL": [
            "Wheel-Version: 1.0",
            "Generator: pipeline-alex",
            "Root-Is-Purelib: true",
            "Tag: py3-none-any",
        ],
        "entry_points.txt": ["[console_scripts]", "pipeline-alex = pipeline_alex.cli:main"],
    }
    info = f"pipeline_alex-{version}.dist-info"
    files |= {f"{info}/{name}": "\n".join([*lines, ""]).encode() for name, lines in about.items()}
    record = [(name, f"sha256={_sha256(data)}", len(data)) for name, data in files.items()]
    files[f"{info}/RECORD"] = "".join(csv_lines([*record, (f"{info}/RECORD", "", "")])).encode()
    path = folder / f"pipeline_alex-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, data in files.items():
            wheel.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)  # with a fixed date
    return path.name


def _public_version(name: str) -> str:
    return metadata.version(name).partition("+")[0]


def _sha256(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
