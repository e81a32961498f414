"""From the changes to a shop's import file: photos for `match`, and cells for the other tasks."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from pipeline_alex.dataset.corrections import PLACEHOLDER
from pipeline_alex.dataset.entry import MODEL_LABELLED
from pipeline_alex.dataset.layouts.shop_cells import Cells
from pipeline_alex.exporting.changes import Changes, Photo
from pipeline_alex.exporting.import_file import ByHand, ImportFile
from pipeline_alex.exporting.label_cells import LabelCells
from pipeline_alex.exporting.photos import PhotoFolder
from pipeline_alex.exporting.products import Product, Row, titled
from pipeline_alex.exporting.shop_import import Draft, Edit, ShopImport
from pipeline_alex.exporting.tables import image_key


@dataclass
class ShopFile:
    shop: ShopImport
    changes: Changes
    folder: PhotoFolder
    file: ImportFile = field(default_factory=ImportFile)
    _new: dict[str, list[Photo]] = field(default_factory=dict)  # the photos of each new product
    _unseen: dict[str, Product] = field(default_factory=dict)

    def add_photos(self) -> None:
        """For `match`, where a label is a product."""
        changes, by_hand, title = self.changes, self.shop.by_hand, self.changes.title
        # For products that were started in review, and that the shop has taken under other codes.
        codes = {
            photo.entry.label: min(labels)
            for photo in changes.photos
            if photo.entry.label in changes.new_labels and not photo.given
            if (labels := changes.labels_in_shop(photo))
        }
        for old in sorted(changes.given):
            if (new := changes.merged(old)) != old:
                by_hand.append(f"{title(old)}: merge it into {title(new)}.")
        added = set()
        # A product's first photo is its main one, so those that a person has seen come first.
        for photo in sorted(changes.photos, key=lambda p: p.entry.source == MODEL_LABELLED):
            entry, in_shop = photo.entry, changes.labels_in_shop(photo)
            label = codes.get(entry.label, entry.label)
            if changes.merged(photo.given) == label:
                if photo.is_recoloured:
                    self._recolour(photo, label)
                continue
            if photo.given:
                by_hand.append(
                    f"{title(photo.given)}: remove {entry.path}, which shows {title(label)}."
                )
            is_there = label in map(changes.merged, in_shop)
            if is_there or (in_shop and not photo.given) or (entry.photo, label) in added:
                continue
            added.add((entry.photo, label))
            try:
                self._add_photo(photo, label)
            except ByHand as reason:
                by_hand.append(f"{title(label)}: add {self.folder.source_of(entry)} ({reason}).")

    def _add_photo(self, photo: Photo, label: str) -> None:
        if photo.entry.box or photo.entry.row is not None:
            raise ByHand("it is only a part of a file")
        product = self.shop.products.labelled(label, photo.colour)
        if product is None and label in self.changes.new_labels:
            self._new.setdefault(label, []).append(photo)
            return
        if product is None and label not in self.changes.given:
            raise ByHand("the shop has no product of that code yet")
        is_seen = product is not None
        if product is None:
            product = self._unseen.setdefault(label, self.shop.unseen_product(label))
        self.shop.check_can_update(product)
        self.shop.add_photo(product, self._address(photo), photo.colour)
        if is_seen and photo.colour and not product.rows_of(photo.colour):
            self._ask_for_colour(product, photo.colour)

    def _recolour(self, photo: Photo, label: str) -> None:
        """A photo may stay in the gallery, if its colour has another."""
        product = self.shop.products.labelled(label, photo.colour)
        rows = product.rows_of(photo.colour) if product else []
        if product and not rows:
            self._ask_for_colour(product, photo.colour)
        elif photo.given_colour or not any(row.read.photos for row in rows):
            title, path = self.changes.title(label), photo.entry.path
            self.shop.by_hand.append(f"{title}: show {path} for the colour {photo.colour}.")

    def _ask_for_colour(self, product: Product, colour: str) -> None:
        self.shop.by_hand.append(
            f"{product.title}: add the colour {colour}, with its sizes and prices. "
            "Its photos go into the product's gallery."
        )

    def _address(self, photo: Photo) -> str:
        """The shop's own, for a photo that another product has. Any other joins the folder."""
        entry = photo.entry
        address = self.shop.products.addresses.get(image_key(entry)) or self.shop.address(
            self.folder.path.name, self.folder.add(entry, photo.name or entry.label, photo.colour)
        )
        self.file.photos[entry.source] += 1
        return address

    def set_cells(self, cells: LabelCells) -> None:
        """For `classify` and `tag`. A cell is the product's, so the answers for it must agree."""
        answers: dict[tuple[Product, str], set[Edit]] = defaultdict(set)
        unplaced = []  # the edits of photos that no product has, or that several share
        for photo in self.changes.photos:
            products = set(self.shop.products.showing.get(image_key(photo.entry), ()))
            for edit in _edits_of(photo, cells):
                if len(products) == 1:
                    answers[next(iter(products)), edit.column].add(edit)
                elif edit.added or edit.removed:
                    unplaced.append((photo, products, edit))
        for (product, _), edits in answers.items():
            self._edit(product, edits)
        for photo, products, edit in unplaced:
            if not any((product, edit.column) in answers for product in products):
                whose = "several products share" if products else "no product has"
                self.shop.by_hand.append(
                    f"{photo.entry.path}: in {edit.column}, {edit} ({whose} this photo)."
                )

    def _edit(self, product: Product, answers: set[Edit]) -> None:
        """An empty edit stands for a person who kept the cell as it is."""
        if not (edits := [edit for edit in answers if edit.added or edit.removed]):
            return
        before = [Row(dict(row.cells), row.read, set(row.changed)) for row in product.rows]
        try:
            if len(answers) > 1:
                raise ByHand("the answers for its photos differ")
            self.shop.check_can_update(product)
            self.shop.apply(product, edits[0])
        except ByHand as reason:
            product.rows, wanted = before, " or ".join(sorted(map(str, edits)))
            self.shop.by_hand.append(f"{product.title}: in {edits[0].column}, {wanted} ({reason}).")
        self.file.labels += [row.cells for row in before] != [row.cells for row in product.rows]

    def finished(self) -> ImportFile:
        shop, file = self.shop, self.file
        products = [*shop.products.by_code.values(), *self._unseen.values()]
        file.rows = [row for product in products for row in shop.rows_to_import(product)]
        changed = {header for p in products for row in p.rows for header in row.changed}
        drafts = self._draft_rows(has_updates=bool(file.rows))
        file.rows += drafts
        headers = [*shop.products.headers, *(h for row in drafts for h in row), *sorted(changed)]
        changed.update(*drafts)
        needed = changed | shop.repeated_headers(changed)
        file.header = [header for header in dict.fromkeys(headers) if header and header in needed]
        file.by_hand = shop.by_hand
        return file

    def _draft_rows(self, *, has_updates: bool) -> list[Cells]:
        shop, rows = self.shop, []
        lacking = [name for name in shop.needed_by_drafts() if name not in shop.products.headers]
        for label, photos in self._new.items():
            wanted = shop.new_code(label)
            draft = Draft(shop.unused_code(wanted), photos[0].name or label)
            if lacking and has_updates:
                shop.by_hand.append(
                    f"{draft.name} is new, and is left for the next export. It needs the column "
                    f"{lacking[0]}, which the shop's export does not fill for the updated products."
                )
                continue
            draft.photos = {self._address(photo): photo.colour for photo in photos}
            rows += shop.draft_rows(draft)
            self.file.new_products += 1
            also = ", and name it" if PLACEHOLDER.fullmatch(draft.name) else ""
            if draft.code != wanted:
                also += (
                    f". The shop already has the code {wanted}: check that it is not this product"
                )
            title = titled(draft.code, draft.name)
            shop.by_hand.append(f"{title} is a new draft: {shop.to_finish_a_draft}{also}.")
        return rows


def _edits_of(photo: Photo, cells: LabelCells) -> Iterator[Edit]:
    """One for each column that has changed, or that a person has answered for."""
    if not (photo.is_relabelled or photo.answers):
        return
    old, new = cells.of(photo.given), cells.of(photo.entry.label)
    answered = {column for answer in photo.answers for column in cells.of(answer)}
    for column in sorted(old.keys() | new.keys()):
        before, after = (frozenset(side.get(column, ())) for side in (old, new))
        if before != after or column in answered:
            yield Edit(column, before - after, after - before)
