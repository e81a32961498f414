import re
import sys

import pytest
from support import REPOSITORY, photo, shell, start, table

# The examples would download encoders, and take a fixed port.
SMALL = "--task match --set train.model=linear --set train.epochs=2 --set 'pack.size=[16,16]'"


@pytest.mark.slow
def test_the_shops_week_runs_as_it_is_written(tmp_path):
    rows = ["image,product,category,name"]
    for item, number in ((item, number) for item in range(60) for number in range(3)):
        photo(tmp_path / f"export/{item}-{number}.jpg", item, number, (64, 64))
        rows.append(f"{item}-{number}.jpg,p{item},{('Dresses', 'Bags')[item % 2]},Name {item}")
    (tmp_path / "export/products.csv").write_text("\n".join(rows))
    photo(tmp_path / "new-photos/dress.jpg", 8, 77, (64, 64))
    text = "".join((REPOSITORY / f"docs/{page}.md").read_text() for page in ("using", "serving"))
    shop, port, printed = tmp_path / "shop", "0", ""
    for language, code in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        code = code.replace("--task match", SMALL).replace("8000", port)
        if language == "python":
            (shop / "example.py").write_text(code)
            assert "p8 Name 8" in shell(shop, f"{sys.executable} example.py")
        elif code.startswith("pipeline-alex serve"):
            lines = start(shop, code).stdout
            port = next(found[1] for line in lines if (found := re.search(r":(\d+)/", line)))
        elif language == "sh":
            printed += shell(shop if shop.exists() else tmp_path, code)
    assert table(shop / "filed.csv")[0]["label"] == table(shop / "found.csv")[0]["label"] == "p8"
    assert '"results":[{"label":"p8"' in printed
    section = re.search(r"The report's section \*(.+?)\*", text)[1]
    assert section in (shop / "results/evaluate/report.html").read_text()
