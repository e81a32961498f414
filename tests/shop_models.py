"""Models of three shops, written from their import rules. They share no code with the product.

Each holds the rows of its export. A cell that its real importer would erase is erased here too.
"""

import csv
import html
import re
from itertools import groupby

from PIL import Image
from support import photo, table

COLOURS = ("Red", "Blue")
PRODUCTS = range(8)


def material(item):
    return ("Wool", "Lycra&reg;", "")[item % 3]


class Shop:
    def __init__(self, folder):
        self.folder, self.rows = folder, []
        for item in PRODUCTS:
            for number, colour in enumerate(COLOURS):
                photo(folder / f"media/p{item}-{colour}.png", item, number)
            self.rows += self.product(item, [f"p{item}-{colour}.png" for colour in COLOURS])
        self.export()

    def export(self):
        headers = list({header: None for row in self.rows for header in row})
        with (self.folder / "products.csv").open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, headers)
            writer.writeheader()
            writer.writerows(self.rows)

    def take(self, path):
        self.photos = path.with_name(f"{path.stem}-photos")
        self.merge([{name: cell.strip() for name, cell in row.items()} for row in table(path)])
        self.export()

    def stored(self, address):
        """A shop saves a new photo again, under a name of its own."""
        name = address.rpartition("/")[2]
        if not (self.folder / "media" / name).exists():
            image, name = Image.open(self.photos / name), name.partition(".")[0] + "_1.jpg"
            image.save(self.folder / "media" / name, quality=60)
        return self.prefix + name

    def cells(self):
        """Every value that the shop holds, with its place. A list's values come one by one."""
        return {
            (self.key(row), header, value.strip())
            for row in self.rows
            for header, cell in row.items()
            for value in re.split(r"(?<!\\),", cell)
            if value
        }


class Magento(Shop):
    prefix = "/"

    def key(self, row):
        return row["sku"], row.get("store_view_code", "")

    def product(self, item, photos):
        sku, kind = f"00{item}", ("Hats", "Tops/Coats")[item % 2]
        common = {"store_view_code": "", "attribute_set_code": "Top", "product_online": "1"}
        common |= {"categories": f"Default Category/{kind},Default Category/Sale", "price": "9"}
        rows = [
            {"sku": f"{sku}-{size}-{colour}", **common, "product_type": "simple"}
            | {"name": f"P {item}-{size}-{colour}", "url_key": f"own-{item}-{size}-{colour}"}
            | {"base_image": f"/{file}", "additional_attributes": f"size={size},color={colour}"}
            for colour, file in zip(COLOURS, photos, strict=True)
            for size in "SM"
        ]
        variants = "|".join(f"sku={row['sku']},{row['additional_attributes']}" for row in rows)
        attributes = "note=soft, warm" + (material(item) and f",material={material(item)}")
        parent = {"sku": sku, **common, "product_type": "configurable", "name": f"+P {item}"}
        parent |= {"url_key": f"own-{item}", "configurable_variations": variants}
        parent |= {"additional_attributes": attributes, "additional_images": f"/{photos[0]}"}
        return [*rows, parent, {"sku": sku, "store_view_code": "de", "name": "Hut"}]

    def merge(self, rows):
        for row in rows:
            old = next((r for r in self.rows if r["sku"].lower() == row["sku"].lower()), None)
            if old is None:
                assert all(row[name] for name in ("name", "product_type", "attribute_set_code"))
                assert row["price"] == ""  # which a person fills in
                self.rows.append(old := {})
            else:
                assert all(row.get(name, "absent") for name in ("name", "price"))
            if row.get("product_online") == "":
                row["product_online"] = "2"
            if row.get("name") and not row.get("url_key"):
                row["url_key"] = "from-its-name"
            for header, cell in ((header, cell) for header, cell in row.items() if cell):
                if header in ("additional_images", "categories"):
                    new = cell.split(",")
                    new = list(map(self.stored, new)) if "images" in header else new
                    both = dict.fromkeys([*old.get(header, "").split(","), *new])
                    cell = ",".join(filter(None, both))
                old[header] = self.stored(cell) if header.endswith("_image") else cell

    def drafts(self):
        return {row["name"] for row in self.rows if row.get("product_online") == "2"}


class Shopify(Shop):
    prefix = "https://cdn.example.invalid/media/"
    IMAGE = ("Image Src", "Image Position", "Image Alt Text")
    METAFIELD = "material (product.metafields.custom.material)"

    def key(self, row):
        return row["Handle"], row.get("Option1 Value", ""), row.get("Option2 Value", "")

    def product(self, item, photos):
        rows = [
            {"Handle": f"00{item}", "Option1 Value": colour, "Option2 Value": size}
            | {"Variant Price": "9", "Variant Inventory Qty": "3"}
            | {"Variant Image": self.prefix + file}
            for colour, file in zip(COLOURS, photos, strict=True)
            for size in "SM"
        ]
        rows[0] |= {"Title": f"+P {item}", "Type": ("Hats", "Coats")[item % 2], "Tags": "a, b"}
        rows[0] |= {
            "Option1 Name": "Colour",
            "Option2 Name": "Size",
            "Body (HTML)": "- soft\n- dry",
        }
        rows[0] |= {"Status": "archived", self.METAFIELD: html.unescape(material(item))}
        for number, (row, file) in enumerate(zip(rows, photos, strict=False), 1):
            row |= dict(zip(self.IMAGE, (self.prefix + file, str(number), "alt"), strict=True))
        return rows

    def merge(self, rows):
        for handle, group in groupby(rows, lambda row: row["Handle"]):
            assert re.fullmatch("[a-z0-9-]+", handle)
            old = {self.key(row): row for row in self.rows if row["Handle"] == handle}
            new = [old.get(self.key(row), {}) | row for row in group]
            assert new[0]["Title"]
            assert "Variant Inventory Qty" not in rows[0]  # it would undo the sales since
            if "Status" not in rows[0] or not new[0]["Status"]:
                new[0]["Status"] = "active"
            for row in new:
                for header in ("Image Src", "Variant Image"):
                    if row.get(header):
                        assert row[header].startswith("https://")
                        row[header] = self.stored(row[header])
            self.rows = [row for row in self.rows if row["Handle"] != handle] + new

    def drafts(self):
        return {row["Title"] for row in self.rows if row.get("Status") == "draft"}


class WooCommerce(Shop):
    prefix = "https://shop.example.invalid/media/"

    def key(self, row):
        return row["ID"]

    def product(self, item, photos):
        sku, urls = f"00{item}", [self.prefix + file for file in photos]
        parent = {"ID": f"{item + 1}0", "Type": "variable", "SKU": sku, "Name": f"+P {item}"}
        parent |= {"Published": "1", "Regular price": "", "Tags": r"a\, b, c", "Parent": ""}
        parent |= {"Categories": f"Sale, Shop > {('Hats', 'Coats')[item % 2]}"}
        parent |= {"Images": ", ".join(urls)} | self.attribute(1, "Colour", "Red, Blue")
        if material(item):
            parent |= self.attribute(2, "material", material(item))
        return [parent] + [
            {"ID": f"{item + 1}{number}", "Type": "variation", "Name": colour, "Published": "1"}
            | {"Regular price": "9", "Images": url, "Parent": sku}
            | self.attribute(1, "Colour", colour)
            for number, (colour, url) in enumerate(zip(COLOURS, urls, strict=True), 1)
        ]

    def attribute(self, number, *cells):
        headers = (
            f"Attribute {number} {part}" for part in ("name", "value(s)", "visible", "global")
        )
        return dict(zip(headers, (*cells, "1", "1"), strict=True))

    def merge(self, rows):
        for row in rows:
            keys = [key for key in ("ID", "SKU") if row.get(key)]
            same = (known for key in keys for known in self.rows if known.get(key) == row[key])
            if (old := next(same, None)) is None:
                assert not row.get("ID")
                self.rows.append(old := {})
                row["ID"] = str(1000 + len(self.rows))
            if row.get("Published") == "":
                row["Published"] = "-1"
            assert row["Type"] != "variation" or row["Parent"]
            if any(cell for name, cell in row.items() if re.fullmatch(r"Attribute \d name", name)):
                old |= {name: "" for name in old if name.startswith("Attribute")}
            if images := row.pop("Images", ""):
                old["Images"] = ", ".join(self.stored(one.strip()) for one in images.split(","))
            old |= row

    def drafts(self):
        return {row["Name"] for row in self.rows if row["Published"] == "-1"}
