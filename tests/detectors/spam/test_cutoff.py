import numpy as np
import pytest
from scipy import stats

from spoolwatch.config.spam import SpamSettings
from spoolwatch.detectors.spam.classifier import Classifier
from spoolwatch.detectors.spam.cutoff import HamTail, fit_tail, threshold_for
from spoolwatch.events import Lesson
from spoolwatch.store.namespaces import scratch_namespace
from tests.letters import message, teach


@pytest.mark.parametrize("rate", [0.001, 0.003, 0.02])
@pytest.mark.parametrize("ham", [stats.norm(-4, 1.5), stats.gumbel_r(-5, 0.8), stats.logistic(-2, 0.6)])
def test_about_the_stated_share_of_ham_lies_above_the_threshold(random, ham, rate):
    tails = (fit_tail(ham.rvs(2000, random), np.array([9.0])) for _ in range(50))
    flagged = np.mean([ham.sf(threshold_for(rate, tail, 0.4)) for tail in tails])
    assert 0.4 * rate < flagged < 1.5 * rate


def test_ham_that_scores_as_spam_does_is_not_believed(random):
    ham = random.normal(-4, 1.5, 2000)
    spam = np.array([3.0, 4.0, 5.0])
    assert fit_tail(np.append(ham[ham < 4], [6.0] * 40), spam) == fit_tail(ham, spam)


def test_a_few_ham_leave_the_threshold_to_the_prior():
    assert fit_tail(np.full(5, -9.0), np.array([4.0])) == HamTail()
    assert threshold_for(0.003, HamTail(), 1.0) == 1.0


def taught(namespace, order=("spam", "ham"), **settings):
    classifier = Classifier(SpamSettings(**settings), namespace)
    for label in order:
        teach(classifier, label, range(60 if label == "spam" else 700))
    return classifier


@pytest.mark.holds(0.98, trials=8)
@pytest.mark.parametrize("order", [("spam", "ham"), ("ham", "spam")])
def test_the_threshold_comes_down_to_the_site_s_ham_in_either_order(random, order):
    classifier = taught(scratch_namespace(), order)
    first = int(random.integers(10_000, 900_000))
    ham = np.array([classifier.table.score(message("ham", first + n).content.tokens) for n in range(500)])
    assert (ham > classifier.threshold).mean() <= 0.01
    assert classifier.threshold < 0


def test_settings_apply_to_what_is_already_learned(namespace):
    first = taught(namespace)
    first.save()
    usual, strict, fixed = (
        Classifier(SpamSettings(**settings), namespace).threshold
        for settings in ({}, {"false_positive_rate": 0.0001}, {"threshold": 1.25})
    )
    assert usual == first.threshold < strict
    assert fixed == 1.25


def test_restarts_do_not_change_the_threshold(namespace):
    steady = Classifier(SpamSettings(), scratch_namespace())
    for start in range(0, 120, 17):
        restarted = Classifier(SpamSettings(), namespace)
        for classifier in (steady, restarted):
            teach(classifier, "ham", range(start, start + 17))
            teach(classifier, "spam", range(start, start + 3))
        restarted.save()
        assert restarted.threshold == steady.threshold


def test_processes_that_take_turns_fit_the_threshold_that_a_new_one_would(random, namespace):
    sharing = [Classifier(SpamSettings(), namespace) for _ in range(2)]
    other_state = scratch_namespace()
    for _ in range(12):
        one = sharing[random.integers(2)]
        one.refresh()
        for _ in range(12):
            letter = message(str(random.choice(["ham", "spam"], p=[0.7, 0.3])), int(random.integers(40)))
            lesson = Lesson(random.choice(np.array(["ham", "spam", None]), p=[0.6, 0.3, 0.1]), "operator")
            new = Classifier(SpamSettings(), other_state)
            for classifier in (one, new):
                classifier.teach(letter, lesson)
                classifier.save()
            assert one.threshold == new.threshold


@pytest.mark.parametrize(
    "settings",
    [{"false_positive_rate": rate} for rate in (0.0, 0.5, float("nan"))]
    + [{"false_positive_rate": 0.01, "threshold": 1.0}, {"false_positive_rate": 0.01, "model": "bernoulli"}],
)
def test_a_rate_that_cannot_apply_is_refused(settings):
    with pytest.raises(ValueError, match="false_positive_rate"):
        SpamSettings(**settings)
