"""A model in a notebook."""

from bayeslm.factory.spec import Specified
from bayeslm.presentation.blocks import model_blocks, render


class ModelPresentation(Specified):
    def _repr_html_(self) -> str:
        return render("cell.html", items=[*model_blocks(self.spec), *(("note", note) for note in self.spec.notes)])
