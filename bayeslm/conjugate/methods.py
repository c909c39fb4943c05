"""`Model.exact`."""

from bayeslm.conjugate import FORMS, ClosedForm, closed_form
from bayeslm.errors import BayesLMError
from bayeslm.factory.spec import Specified


class ConjugateMethods(Specified):
    """The closed form of a conjugate model."""

    def exact(self) -> ClosedForm:
        """The posterior in closed form, with exact intervals, the marginal likelihood and sequential updating."""
        if (solution := closed_form(self.spec)) is not None:
            return solution
        forms = [form for form in FORMS if self.spec.family.name in form.families] or FORMS
        spellings = "".join(f"\n  {form.families[0]}: {form.spelling}" for form in forms)
        raise BayesLMError(
            "This model and its priors are not conjugate, so there is no closed form: use fit(). With no group, "
            f"smooth or covariance term and no truncated prior, these have one:{spellings}"
        )
