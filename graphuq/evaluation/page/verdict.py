"""The top of the page: whether the model is any use, in plain words."""

from collections.abc import Iterator

from scipy.stats import binomtest

from ...data.names import listing
from ..classes import ranking_areas
from . import markup
from .inputs import Judged
from .markup import Html

_CHANCE = 0.05  # that a lead is called clear where there is none
_FEWEST_TO_TELL = 10  # nodes of a class
_RANKS_WELL = 0.75  # AUROC


def verdict(judged: Judged) -> Html:
    if judged.no_accuracy:
        remedy = "Label some nodes at random that it was not fitted on, and make this report again."
        sentences = [f"The model cannot be judged, as {judged.no_accuracy}.", remedy]
        return markup.verdict("No verdict", "unknown", [*sentences, *judged.inputs.cautions])
    truth = judged.labels[judged.known]
    commonest = int(truth.bincount().argmax())
    guessed, right = truth == commonest, judged.correct
    # McNemar's test: only the nodes that one of the two gets right tell them apart.
    wins, losses = int((right & ~guessed).sum()), int((guessed & ~right).sum())
    if wins == losses or binomtest(wins, wins + losses).pvalue > _CHANCE:
        title, tone = "The model is not clearly better than guessing the commonest class", "unknown"
    elif wins > losses:
        title, tone = "The model is clearly better than guessing the commonest class", "good"
    else:
        title, tone = "The model is worse than guessing the commonest class", "bad"
    figures = (
        f"It is right for {right.double().mean():.1%} of {len(right):,} labelled nodes that it was not "
        f"trained on. Always answering “{judged.class_names[commonest]}” would be right for "
        f"{guessed.double().mean():.1%}."
    )
    return markup.verdict(title, tone, [figures, *_weaknesses(judged), *judged.inputs.cautions])


def _weaknesses(judged: Judged) -> Iterator[str]:
    truth, probs = judged.labels[judged.known], judged.probs[judged.known]
    counts, found = (labels.bincount(minlength=probs.shape[1]) for labels in (truth, truth[judged.correct]))
    missed = ((counts >= _FEWEST_TO_TELL) & (2 * found < counts)).nonzero()[:, 0].tolist()
    if len(missed) > 1:
        yield (
            "It finds under half of the nodes of "
            f"{listing((judged.class_names[label] for label in missed), 5)}."
        )
    elif missed:
        (label,) = missed
        yield (
            f"It finds only {found[label] / counts[label]:.0%} of the nodes of “{judged.class_names[label]}”."
        )
        members, top = truth == label, probs[:, label].topk(int(counts[label])).indices
        if (areas := ranking_areas(members, probs[:, label])) and areas[0] >= _RANKS_WELL:
            yield (
                f"It does rank them well: of the {len(top):,} nodes that it thinks likeliest to be one, "
                f"{members[top].double().mean():.0%} are, against {members.double().mean():.0%} of all."
            )
    if unseen := int(judged.unseen.sum()):
        yield f"Another {unseen:,} are of classes that it has never seen, and so cannot name."


def headlines(judged: Judged) -> Html:
    cards = [("Nodes", f"{len(judged.labels):,}", f"{int(judged.judged.sum()):,} judged")]
    if not judged.no_accuracy:
        right, truth = judged.correct, judged.labels[judged.known]
        low, high = binomtest(int(right.sum()), len(right)).proportion_ci(method="wilson")
        cards.append(("Accuracy", f"{right.double().mean():.1%}", f"likely between {low:.0%} and {high:.0%}"))
        cards.append(("Baseline", f"{truth.bincount().max() / len(truth):.1%}", "always the commonest class"))
    if judged.inputs.sets is not None:
        alone = (judged.inputs.sets.sum(1) == 1).double().mean()
        cards.append(("Clear cases", f"{alone:.1%}", "of the nodes have one class in their set"))
    return markup.cards(cards)
