"""What tasks share in which an image's label is a single name."""

from collections.abc import Mapping


class OneLabel:
    def names_in(self, label: str) -> list[str]:
        return [label]

    def amended(self, label: str, answer: str) -> str:
        return answer

    def reverted(self, label: str, answer: str, earlier: str) -> str:
        return earlier

    def renamed(self, label: str, names: Mapping[str, str]) -> str:
        return names.get(label, label)

    def renamed_answer(self, answer: str, names: Mapping[str, str]) -> str:
        return self.renamed(answer, names)
