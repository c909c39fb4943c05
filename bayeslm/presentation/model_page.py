"""A model in a notebook."""

from bayeslm.factory.spec import Specified
from bayeslm.presentation.blocks import model_blocks, render


class ModelPresentation(Specified):
    def _repr_html_(self) -> str:
        notes = self.spec.notes
        return render("cell.html", items=[*model_blocks(self.spec, notes), *(("note", note) for note in notes)])
