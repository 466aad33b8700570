from pathlib import Path

import pytest

from spoolwatch.config.loading import ConfigError, find_config, load_config
from tests.support import invoke

GOOD = "state_dir: state\nalert_log: alerts.jsonl\nsources:\n  - {name: mail, type: maildir, path: Maildir}\n"


def load(folder, text, encoding="utf-8"):
    (folder / "config.yaml").write_bytes(text.encode(encoding))
    return load_config(folder / "config.yaml")


def test_relative_paths_start_at_the_files_folder(tmp_path):
    config = load(tmp_path, GOOD)
    assert (config.state_dir, config.sources[0].path) == (tmp_path / "state", tmp_path / "Maildir")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (GOOD, "utf-8-sig"),
        (GOOD, "utf-16"),
        (GOOD.replace("\n", "\r\n"), "utf-8"),
        (GOOD.replace("state_dir", "State_Dir").replace("type: maildir", "TYPE: Maildir"), "utf-8"),
        (f"---\n{GOOD}notify:\n#  urls: []\n", "utf-8"),
    ],
)
def test_files_as_people_save_them(tmp_path, text, encoding):
    assert load(tmp_path, text, encoding) == load(tmp_path, GOOD)


def test_values_that_yaml_leaves_as_text(tmp_path):
    config = load(tmp_path, GOOD + "retention: 2 weeks\nmail_anomaly: {false_alert_rate: 1e-3}\n")
    assert (config.retention, config.mail_anomaly.false_alert_rate) == (14 * 86400, 0.001)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GOOD + "retension: 1d", "retension: unknown key; did you mean `retention`?"),
        (GOOD + "retention: 90", "retention: expected a duration such as"),
        (GOOD + "keep_subjects: perhaps", "keep_subjects: expected true or false, got text"),
        (GOOD.replace("maildir", "imap"), "sources[0].type: expected one of maildir, mbox, records, postfix"),
        (GOOD.replace("type: maildir, ", ""), "sources[0].type: this key is required; expected one of maildir"),
        (GOOD.replace(", path: Maildir", ""), "sources[0].path: this key is required"),
        (GOOD.replace("Maildir}", "Maildir, colour: red}"), "sources[0].colour: unknown key; expected one of name"),
        (GOOD + "  - {name: mail, type: mbox, path: spool}", "2 are named 'mail'"),
        (GOOD + "state_dir: other", "line 5: not valid YAML: `state_dir` is given twice"),
        (GOOD + "mail_anomaly: {false_alert_rate: 2}", "mail_anomaly.false_alert_rate: expected a number <="),
        ("sources: []", "sources: expected at least one source"),
        ("", "expected a mapping"),
        ("sources:\n\t- a", "line 2: not valid YAML"),
    ],
)
def test_a_fault_names_the_key_and_exits_2(tmp_path, text, message):
    (tmp_path / "config.yaml").write_text(text)
    assert message in invoke("run", "--once", "--config", tmp_path / "config.yaml", code=2).stderr


def test_a_syntax_error_does_not_quote_a_secret(tmp_path):
    with pytest.raises(ConfigError) as caught:
        load(tmp_path, GOOD + "notify: {urls: [tgram://s3cret/1}\n")
    assert "s3cret" not in str(caught.value)


def test_where_the_file_is_looked_for(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SPOOLWATCH_CONFIG", raising=False)
    (tmp_path / "config.yaml").touch()
    assert find_config(None) == tmp_path / "config.yaml"
    monkeypatch.setenv("SPOOLWATCH_CONFIG", "named.yaml")
    assert find_config(None) == tmp_path / "named.yaml"
    assert find_config(Path("given.yaml")) == tmp_path / "given.yaml"
