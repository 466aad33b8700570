"""Spam accuracy on each corpus in DATA/mail, through the installed command.

Online: from empty state, each message is scored and then learned. Taught once: `learn` is given the 1,500 messages
before the middle, one class after the other, and all that follow are scored. Disguises: the text of the next 300 spam
is sent as HTML to that classifier, plain and in each disguise. Last, it is told that 300 ham in one message are spam.
"""

import email
import email.policy
import html
import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score, roc_curve

from benchmarks.harness import printed

TAUGHT = 1500
DISGUISED = 300
TO_CYRILLIC = str.maketrans("aeopc", "аеорс")
DISGUISES = {
    "none": lambda text, ham: html.escape(text),
    "hidden ham": lambda text, ham: f'<div style="display:none">{html.escape(ham)}</div>{html.escape(text)}',
    "invisible characters": lambda text, ham: html.escape(text.replace("e", "\u200be").replace("o", "o\u00ad")),
    "look-alike letters": lambda text, ham: html.escape(text.translate(TO_CYRILLIC)),
}


def figures(entries, verdicts):
    spam = np.array([label == "spam" for label, _ in entries])
    flagged = np.array([bool(each["spam"]) for each in verdicts])
    scores = [each["spam_score"] or 0 for each in verdicts]
    false, true, _ = roc_curve(spam, scores)
    error = 100 * (1 - roc_auc_score(spam, scores))
    best = 1 - true[false <= 0.005].max()
    return f"{error:.3f} | {flagged[~spam].mean():.2%} | {1 - flagged[spam].mean():.1%} | {best:.1%}"


def paths_of(entries, wanted):
    return [path for label, path in entries if label == wanted]


def taught_once(entries, order, folder):
    config = folder / f"{order[0]}-first.yaml"
    sources = [{"name": "mail", "type": "maildir", "path": "Maildir"}]
    config.write_text(json.dumps({"state_dir": config.stem, "alert_log": "alerts.jsonl", "sources": sources}))
    for label in order:
        printed("learn", "--config", config, f"--{label}", *paths_of(entries, label))
    return config


def scanned(config, paths):
    return printed("scan", "--config", config, "--verdicts", *paths)


def plain_text(path):
    body = email.message_from_bytes(path.read_bytes(), policy=email.policy.default).get_body(["plain"])
    return body.get_payload(decode=True).decode("ascii", "ignore") if body else ""


def caught_in_disguise(config, later, disguise):
    spam, ham = (filter(None, map(plain_text, paths_of(later, label))) for label in ("spam", "ham"))
    paths = []
    for number, text, padding in zip(range(DISGUISED), spam, ham, strict=False):
        paths.append(config.with_name(f"disguised-{number}.eml"))
        page = disguise(text, padding)
        paths[-1].write_text(f"Subject: note\nContent-Type: text/html; charset=utf-8\n\n{page}\n", "utf-8")
    return np.mean([each["spam"] for each in scanned(config, paths)])


def teach_huge_lesson(config, later):
    huge = config.with_name("huge.eml")
    huge.write_text("Subject: note\n\n" + "\n".join(map(plain_text, paths_of(later, "ham")[:DISGUISED])))
    printed("learn", "--config", config, "--spam", huge)


def measure(name, index):
    entries = [(label, index.parent / path) for label, path in map(str.split, index.read_text().splitlines())]
    print(f"| {name} | online | {figures(entries, printed('evaluate', index, '--verdicts'))} |", flush=True)
    middle = len(entries) // 2
    later = entries[middle:]
    paths = [path for _, path in later]
    for order in ("ham", "spam"), ("spam", "ham"):
        config = taught_once(entries[middle - TAUGHT : middle], order, index.parent)
        print(f"| {name} | {', then '.join(order)} | {figures(later, scanned(config, paths))} |", flush=True)
    for title, disguise in DISGUISES.items():
        print(f"| {name} | disguise: {title} | | | {1 - caught_in_disguise(config, later, disguise):.1%} | |")
    teach_huge_lesson(config, later)
    print(f"| {name} | after a huge lesson | {figures(later, scanned(config, paths))} |", flush=True)


def main(data):
    print("| Corpus | Protocol | (1-AUC)% | Ham flagged | Spam missed | At 0.5% of ham |\n|---|---|---|---|---|---|")
    for archive in sorted((data / "mail").glob("*.tar.xz")):
        with tempfile.TemporaryDirectory() as scratch:
            shutil.unpack_archive(archive, scratch)
            measure(archive.name.removesuffix(".tar.xz"), Path(scratch, "index"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
