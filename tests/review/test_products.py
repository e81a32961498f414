"""Review knows every product and SKU of the shop, with or without a photo."""

from pathlib import Path

import pytest
from shop_models import Magento, Shopify, WooCommerce
from support import new_project

from pipeline_alex import PipelineError
from pipeline_alex.dataset.listed_products import listed_products
from pipeline_alex.review.answering import NewProduct
from pipeline_alex.review.products import Products
from pipeline_alex.workspace import Project


@pytest.mark.parametrize(
    ("kind", "header"), [(Magento, "sku"), (Shopify, "Variant SKU"), (WooCommerce, "SKU")]
)
def test_a_product_with_no_photo_is_found_and_no_sku_is_given_twice(tmp_path, kind, header):
    shop = kind(tmp_path / "export")
    shop.rows[1][header] = "V77"
    for row in shop.rows:
        if variations := row.get("configurable_variations"):
            row["configurable_variations"] = variations.replace("000-M-Red", "V77")
    for row in shop.product(9, ["none.png"] * 2):
        shop.rows.append({name: cell for name, cell in row.items() if "none.png" not in cell})
    shop.export()
    scan = Project.open(new_project(tmp_path / "project", images=shop.folder)).scan
    products = Products(Path(), scan.parsed.entries, listed_products(scan))

    assert [(one.label, one.name, one.photo) for one in products.find("p 9", 6)] == [
        ("009", "+P 9", None)
    ]
    assert [one.label for one in products.find("v77", 6)] == ["000"]
    for name, sku, refusal in [
        ("+p 9", "", "already a product 009"),
        ("Cap", "009", "already a product 009"),
        ("Cap", "v77", "a variant of 000"),
    ]:
        with pytest.raises(PipelineError, match=refusal):
            products.start(NewProduct(name=name, sku=sku), [])
