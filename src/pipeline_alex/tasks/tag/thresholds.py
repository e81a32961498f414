"""From a tagger's probabilities to the tags that apply. A release runs this without torch."""

from collections.abc import Mapping, Sequence

import numpy as np

from pipeline_alex.metrics.arrays import Floats, Mask
from pipeline_alex.records import Record, Stored
from pipeline_alex.tasks.tag.columns import TagColumn, all_tags, with_places

NotApplicable = dict[str, list[str]]  # a column's name: the tags with which it does not apply


class TagThresholds(Record):
    columns: list[TagColumn]
    threshold: list[float]  # for each tag
    not_applicable: NotApplicable = {}  # noqa: RUF012

    def applying(self, probabilities: Floats) -> Mask:
        predicted = self.likeliest(probabilities)
        return predicted & applicable(self.columns, self.not_applicable, predicted)

    def applicable(self, probabilities: Floats) -> Mask:
        """False for the tags of a column that does not apply to the image."""
        return applicable(self.columns, self.not_applicable, self.likeliest(probabilities))

    def likeliest(self, probabilities: Floats) -> Mask:
        """Each column's answer, whether or not the column applies."""
        predicted = probabilities >= np.array(self.threshold, np.float32)
        for column, place in with_places(self.columns):
            if column.exclusive:
                likeliest = probabilities[:, place].argmax(axis=1)
                predicted[:, place] = likeliest[:, None] == np.arange(len(column.tags))
        return predicted

    def rule(self) -> Stored:
        """The same as plain data, for whoever runs an exported model."""
        columns = list(with_places(self.columns))
        return {
            "exclusive": {c.title: c.tags for c, _ in columns if c.exclusive},
            "thresholds": {
                tag: threshold
                for c, place in columns
                if not c.exclusive
                for tag, threshold in zip(c.tags, self.threshold[place], strict=True)
            },
            "not_applicable": self.not_applicable,
        }


def applicable(
    columns: Sequence[TagColumn], not_applicable: Mapping[str, list[str]], has: Mask
) -> Mask:
    """Whether each tag's column applies to each image, given the tags that the image has."""
    found, tags = np.ones_like(has), np.array(all_tags(columns) if not_applicable else [])
    for column, place in with_places(columns):
        if exempting := not_applicable.get(column.name):
            found[:, place] = ~has[:, np.isin(tags, exempting)].any(axis=1, keepdims=True)
    return found
