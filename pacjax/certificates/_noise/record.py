"""What a noise certificate holds, and what it says in words."""

from dataclasses import dataclass, field

from pacjax._outward import confidence_level, rounded
from pacjax.certificates import _base as base

# The first of these that a certificate has is its headline.
CLAIMS = ("bits", "verified", "sigma")


@dataclass(frozen=True)
class Claim:
    """One search for the harshest setting at which the flip rate meets the target.

    Attributes:
        name: "sigma" for noise, "bits" for one codec, or "verified" for every codec that moves no
            feature by more than half a cell of the quantiser.
        levels: The values of sigma or of the bit rate, from the mildest, in the order tested.
        flips: At each, the points that flipped; in closed form, the sum of their probabilities.
        bounds: The bound at each. It holds for a level picked beforehand, but not after selection.
        certified: The last level before the first whose bound misses the target, if there is one.
        points_needed: If there is none, how many points would pass the first level, were they to
            flip as often as these. None if they flip too often for any number to do.
    """

    name: str
    levels: tuple[float, ...]
    flips: tuple[float, ...] = ()
    bounds: tuple[float, ...] = ()
    certified: float | None = None
    points_needed: int | None = None


@dataclass(frozen=True, kw_only=True)
class NoiseCertificate(base.NoisyRecord):
    """With confidence 1 - delta, the flip rate is at most `target` at certified levels.

    Attributes:
        risk_upper: `target` if the first claim has a certified level, and otherwise 1.
        delta_each: The share of each claim, and of the clean error rate if there are labels.
        mass_lower: A lower bound on the share of inputs that are proved not to flip at the
            certified "verified" level; 0 if there is none. With `of_class`, it is a share of those.
        target: The flip rate that was tested for.
        claims: The searches, and what each found.
        n: The number of points counted.
        n_set_aside: The rows that fixed the range instead, and were not counted.
        n_overloaded: The counted points that lie outside the range.
        errors: The counted points that are not proved right when clean; None without labels.
            With `of_class`, they are its misses.
        clean_error_upper: A bound on the error rate on clean input.
        error_upper: A bound on the error rate at every certified level, if there is one.
        estimates: Bits a feature that rate-distortion formulas give for the certified sigma.
        lower: Where the quantiser's range starts: one number, one for each feature, or none.
        upper: Where it ends.
        range_from: "domain", "design" or "set aside"; None if no range was needed.
        closed_form: Whether the model is a linear vote, whose flip probabilities were computed.
        codec: The name of the user's codec; None for the uniform quantiser.
        noise: The name of the user's noise; None for Gaussian or logged noise.
        n_residuals: If the noise is drawn from a log, how many rows that has.

    The other attributes describe the model, or are those of `NoisyRecord` and its bases.
    """

    method: str = "noise"
    delta_each: float = 0.0
    target: float
    claims: tuple[Claim, ...]
    n: int = 0
    n_set_aside: int = 0
    n_overloaded: int = 0
    errors: int | None = None
    clean_error_upper: float | None = None
    error_upper: float | None = None
    estimates: dict[str, float] = field(default_factory=dict)
    lower: tuple[float, ...] = field(default=(), repr=False)
    upper: tuple[float, ...] = field(default=(), repr=False)
    range_from: str | None = None
    closed_form: bool = False
    codec: str | None = None
    noise: str | None = None
    n_residuals: int = 0
    seed: int = field()
    input_shape: tuple[int, ...]
    n_classes: int
    precision: str = field()

    def certified(self, name: str) -> float | None:
        """The largest "sigma", or the fewest "bits" or "verified" bits; None if there is none."""
        if name not in CLAIMS:
            raise ValueError(f"name must be one of {CLAIMS}, but is {name!r}")
        return next((claim.certified for claim in self.claims if claim.name == name), None)

    def _sentence(self, claim: Claim) -> str:
        what, level = what_changes(self, claim), claim.certified
        if level is not None:
            where = f"{level:.15g} bit{'s' * (level != 1)} a feature"
            if claim.name == "sigma":
                where = f"sigma = {level:.15g}" + self.closed_form * " or less"
            elif claim.name == "bits" and self.codec:
                where = f"rate {level:.15g}"
            return (
                f"Under {what}, at {where}, the decision on a random input"
                f"{base.of_the_class(self)} changes with probability at most {self.target:.15g}."
            )
        if claim.points_needed is not None:
            why = f"that would need {claim.points_needed:,} counted points, not {self.n:,}"
        else:
            why = (
                f"{claim.flips[0]:,.0f} of {self.n:,} points count as flips at the mildest level, "
                "and at that share no number of points would do"
            )
        if claim.name != "sigma" and claim.flips[0] and self.n_overloaded:
            why += f" ({self.n_overloaded:,} lie outside the range; a stated domain can hold them)"
        kind = "sigma" if claim.name == "sigma" else "rate"
        return f"No {kind} can be certified for {what} at a target of {self.target:.15g}: {why}."

    def sentences(self) -> list[str]:
        """Each claim, and then the error rate."""
        said = [self._sentence(claim) for claim in self.claims]
        if self.clean_error_upper is not None:
            rate = "error rate" if self.of_class is None else f"miss rate{base.of_the_class(self)}"
            text = f"The {rate} is at most {rounded(self.clean_error_upper, up=True)} when clean"
            if self.error_upper is not None:
                text += f", and at most {rounded(self.error_upper, up=True)} at a certified level"
            said.append(f"{text}.")
        return said

    def __str__(self) -> str:
        opening = f"With {confidence_level(self.delta)}, all of this holds at once."
        return " ".join([opening] * rests_on_chance(self) + self.sentences())


def is_stated(c: NoiseCertificate) -> bool:
    """Whether the noise was given by widths, a covariance or a log, so that a sigma of 1 is it."""
    return bool(c.widths or c.factor or c.n_residuals)


def is_isotropic(c: NoiseCertificate) -> bool:
    """Whether the noise is Gaussian, and alike in every direction."""
    return c.noise is None and not is_stated(c)


def rests_on_chance(c: NoiseCertificate) -> bool:
    """That nothing can be certified is no claim, so it cannot be false."""
    return c.clean_error_upper is not None or any(one.certified is not None for one in c.claims)


def what_changes(c: NoiseCertificate, claim: Claim) -> str:
    """What the claim is about."""
    if claim.name == "sigma":
        if c.noise or c.n_residuals:
            return f"the noise {c.noise}" if c.noise else "the logged noise"
        return "the stated Gaussian noise" if c.widths or c.factor else "Gaussian noise"
    if claim.name == "bits":
        return f"the codec {c.codec}" if c.codec else "the uniform quantiser"
    return "all codecs within half a quantiser cell"
