import math
import os

import numpy as np
import pytest
from msgspec import structs

from spoolwatch import overlap
from spoolwatch.config.spam import SpamSettings
from spoolwatch.detectors.spam import lessons, token_journal
from spoolwatch.detectors.spam.classifier import Classifier
from spoolwatch.detectors.spam.labels import label_counts
from spoolwatch.events import Lesson, Mail, Messages
from spoolwatch.features.mail.extractor import MailExtractor, for_fleet
from spoolwatch.models.bayes import token_counts
from spoolwatch.state.packing import pack, unpack
from spoolwatch.store.namespaces import scratch_namespace
from tests.letters import NOON, letter, message, read, teach

FORGET = Lesson(None, "operator")
both_models = pytest.mark.parametrize("model", ["weighted", "bernoulli"])


def trained(namespace, model="weighted", count=30):
    classifier = Classifier(SpamSettings(model=model), namespace)
    for number in range(count):
        teach(classifier, "spam", [number], "junk", mailbox=f"u{number % 5}")
        teach(classifier, "ham", [number], "kept", mailbox=f"u{number % 5}")
    return classifier


def scores(classifier, label):
    return np.array([classifier.table.score(message(label, n).content.tokens) for n in range(9000, 9100)])


def numbers(random, count):
    """Of letters that no other helper here uses."""
    first = int(random.integers(10_000, 900_000))
    return range(first, first + count)


def test_nothing_is_flagged_until_both_classes_are_seen(namespace):
    classifier = Classifier(SpamSettings(), namespace)
    teach(classifier, "spam", range(3))
    assert classifier.threshold == math.inf and "no ham" in classifier.warming()[0]
    teach(classifier, "ham", [0])
    assert classifier.threshold < 2 and not classifier.warming()


@pytest.mark.holds(0.98, trials=8)
@pytest.mark.parametrize("order", [("spam", "ham"), ("ham", "spam")])
def test_one_class_after_the_other_gives_a_good_classifier(random, order):
    classifier = Classifier(SpamSettings(), scratch_namespace())
    for label in order:
        teach(classifier, label, numbers(random, 150 if label == "spam" else 600))
    assert (scores(classifier, "ham") > classifier.threshold).mean() <= 0.01
    assert (scores(classifier, "spam") > classifier.threshold).mean() >= 0.9


@both_models
def test_learning_twice_changes_nothing_and_forgetting_is_exact(namespace, model):
    classifier = trained(namespace, model)
    before = classifier.table.counts.copy()
    scored = scores(classifier, "ham")
    assert set(teach(classifier, "spam", range(30))) == {"unchanged"}
    assert set(teach(classifier, "spam", range(100, 120), called="ham")) == {"learned"}
    assert set(teach(classifier, "spam", range(100, 110))) == {"relabelled"}
    assert classifier.labels == {"spam": 40, "ham": 40} and not np.array_equal(classifier.table.counts, before)
    assert {classifier.teach(message("spam", number), FORGET) for number in range(100, 120)} == {"forgotten"}
    assert np.array_equal(classifier.table.counts, before) and np.array_equal(scores(classifier, "ham"), scored)


def test_forgetting_everything_empties_a_table_that_has_been_halved(random, namespace, monkeypatch):
    monkeypatch.setattr(token_counts, "_FULL", 0.004)
    classifier = trained(namespace)
    classifier.save()
    classifier = Classifier(SpamSettings(), namespace)
    assert 1 <= classifier._progress.halvings <= 8
    for number in random.permutation(60).tolist():
        classifier.teach(message("spam" if number % 2 else "ham", number // 2), FORGET)
    assert not classifier.table.counts.any()


@pytest.mark.parametrize(
    ("said", "label"),
    [
        ("ham:kept spam:junk", "spam"),
        ("spam:junk ham:kept", "spam"),
        ("spam:junk ham:rescued", "ham"),
        ("ham:rescued spam:junk", "spam"),
        ("ham:operator spam:junk", "ham"),
        ("spam:junk spam:operator ham:rescued", "spam"),
        ("spam:junk :operator spam:junk", None),
        (":operator ham:operator", "ham"),
        ("spam:junk :junk ham:kept", "ham"),
    ],
)
def test_teachers_have_ranks(namespace, said, label):
    classifier = Classifier(SpamSettings(), namespace)
    taught = message("ham", 0)
    for word, _, teacher in (each.partition(":") for each in said.split()):
        classifier.teach(taught, Lesson(word or None, teacher))
    classifier.save()
    assert classifier.label_of(taught) == label
    assert label_counts(namespace) == {"spam": label == "spam", "ham": label == "ham"}


def test_what_was_not_read_is_never_learned(namespace):
    classifier = Classifier(SpamSettings(), namespace)
    assert classifier.teach(read(b"", unread="encrypted"), Lesson("spam", "junk")) == "skipped"
    assert classifier.labels == {"spam": 0, "ham": 0}


@pytest.mark.holds(0.98, trials=8)
def test_one_mailbox_cannot_swamp_the_model_but_an_operator_can(random):
    classifier = trained(scratch_namespace(), count=150)
    wanted = numbers(random, 500)
    teach(classifier, "ham", wanted, "junk", called="spam", mailbox="vandal")
    assert (scores(classifier, "ham") > classifier.threshold).mean() <= 0.02
    teach(classifier, "ham", wanted, called="spam")
    assert scores(classifier, "ham").mean() > 0


@both_models
@pytest.mark.parametrize("longest_journal", [5000, 1 << 30])
def test_processes_that_take_turns_agree_with_one(namespace, monkeypatch, model, longest_journal):
    monkeypatch.setattr(token_journal, "LONGEST_JOURNAL", longest_journal)
    settings = SpamSettings(model=model)
    alone = Classifier(settings, scratch_namespace())
    sharing = [Classifier(settings, namespace) for _ in range(2)]
    for number in range(14):
        label = "spam" if number % 2 else "ham"
        one = sharing[1] if number % 3 == 0 else sharing[0]
        teach(alone, label, [number])
        one.refresh()
        one.teach(for_fleet(message(label, number)), Lesson(label, "operator"))
        one.save()
    for other in (*sharing, Classifier(settings, namespace)):
        other.refresh()
        assert np.array_equal(scores(other, "spam"), scores(alone, "spam")) and other.labels == alone.labels


def test_records_last_for_the_horizon_and_a_clock_that_jumps_ages_nothing(namespace):
    classifier = trained(namespace, count=3)
    for day in [20_000, *range(360)]:
        classifier.age(NOON + 86400 * day)
    assert classifier.label_of(message("spam", 0)) == "spam"
    for day in range(360, 368 + lessons._SWEEPS):
        classifier.age(NOON + 86400 * day)
    assert classifier.label_of(message("spam", 0)) is None and classifier.labels == {"spam": 3, "ham": 3}


@both_models
def test_a_lesson_that_the_first_tokenizer_read_is_forgotten_exactly(namespace, model):
    classifier = trained(namespace, model)
    before = classifier.table.counts.copy()
    now = read(b"Content-Type: text/html\n\n<p>cheap pills<p hidden>the minutes of the meeting")
    classifier.teach(structs.replace(now, content=now.former_tokens, former_tokens=None), Lesson("spam", "operator"))
    assert not np.array_equal(classifier.table.counts, before)
    (sent,) = unpack(pack(Messages([for_fleet(now)])), Messages).messages
    assert classifier.teach(sent, FORGET) == "forgotten"
    assert np.array_equal(classifier.table.counts, before)


def test_one_huge_lesson_moves_the_model_little(namespace):
    classifier = trained(namespace, count=100)
    before = scores(classifier, "ham")
    everything = read(b"\n".join(letter("ham", number) for number in range(9000, 9400)))
    assert classifier.teach(everything, Lesson("spam", "operator")) == "learned"
    assert np.abs(scores(classifier, "ham") - before).max() < 1


def test_a_disguise_is_evidence_where_lessons_have_shown_it(namespace):
    classifier = Classifier(SpamSettings(), namespace)

    def disguised(label, number):
        return read(letter(label, number) + "of\u200bfer".encode())

    for number in range(30):
        classifier.teach(disguised("spam", number), Lesson("spam", "operator"))
        classifier.teach(read(letter("ham", number) + b"offer"), Lesson("ham", "operator"))
    plain = classifier.table.score(read(letter("spam", 99) + b"offer").content.tokens)
    assert classifier.table.score(disguised("spam", 99).content.tokens) > plain + 0.5


@both_models
@pytest.mark.parametrize("piece", [1, 7, 1000])
def test_what_is_assessed_ahead_is_what_each_message_scores_alone(namespace, monkeypatch, model, piece):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    monkeypatch.setattr(overlap, "PIECE", piece)
    classifier = trained(namespace, model)
    extractor = MailExtractor(SpamSettings(), keep_subjects=True)
    extractor.assess_ahead = classifier.assess_ahead
    raws = [letter(label, number) for number in range(9000, 9020) for label in ("spam", "ham")]
    (batch,) = extractor.extract([Mail(raw, NOON, "place") for raw in [b"", *raws]])
    empty, *messages = batch.messages
    assert empty.content is None
    for raw, each in zip(raws, messages, strict=True):
        tokens = read(raw).content.tokens
        assessment = classifier.assess(each)
        assert assessment is each.content.assessment
        assert np.array_equal(each.content.tokens, tokens)
        assert (assessment.score, assessment.unseen) == classifier.table.assess(tokens)


@pytest.mark.parametrize("by_another_process", [False, True])
def test_a_lesson_puts_what_was_assessed_ahead_out_of_date(namespace, by_another_process):
    classifier = trained(namespace)
    classifier.save()
    extractor = MailExtractor(SpamSettings(), keep_subjects=True)
    extractor.assess_ahead = classifier.assess_ahead
    (batch,) = extractor.extract([Mail(letter("ham", 9000), NOON, "place")])
    (ham,) = batch.messages
    before = classifier.assess(ham).score
    taught = Classifier(SpamSettings(), namespace) if by_another_process else classifier
    teach(taught, "ham", [9000], called="spam")
    taught.save()
    classifier.refresh()
    assert before < classifier.assess(ham).score == classifier.table.score(ham.content.tokens)
