"""Where the workflow's files are."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
# A wheel carries a copy of the repository's. A checkout has them itself.
WORKFLOW_SOURCE = _PACKAGE / "template" if (_PACKAGE / "template").is_dir() else _PACKAGE.parents[1]
