"""The files that a model's publisher has put on the Hugging Face Hub."""

from http import HTTPStatus
from pathlib import Path

from huggingface_hub import _CACHED_NO_EXIST, hf_hub_download, try_to_load_from_cache

# Of the default encoders, so that a change on the Hub does not change what a project trains.
REVISIONS = {
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "google/siglip2-base-patch16-224": "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
}


def revision_of(name: str) -> str:
    return REVISIONS.get(name, "main")


def fetch_optional(place: str, file: str) -> bool:
    """Download a file that a model may lack, and say whether it has one.

    transformers takes a failed download of such a file for its absence. Here, that is an error.
    """
    if Path(place).is_dir():
        return Path(place, file).is_file()
    revision = revision_of(place)
    if try_to_load_from_cache(place, file, revision=revision) is _CACHED_NO_EXIST:
        return False
    try:
        hf_hub_download(place, file, revision=revision)
    except OSError as error:
        # A mirror's 404 lacks the Hub's own header, and so comes wrapped in another error.
        response = getattr(error.__cause__ or error, "response", None)
        if response is None or response.status_code != HTTPStatus.NOT_FOUND:
            raise
        return False
    return True
