"""Exim's main, reject and panic logs, as files or through syslog.

A file's name says which of the three it is. Syslog does not, so there an unknown panic is only not understood. With
`helo_accept_junk_hosts` or ident calls a client can write any text in front of the fields that tell who it is.
"""

import re
import string
from collections.abc import Collection
from functools import lru_cache, reduce
from typing import cast

from spoolwatch.features.logs.dialect import Dialect, Fields, Line, Rule, Writer
from spoolwatch.features.logs.duplicates import InARow, InTwoFiles
from spoolwatch.features.logs.envelope import Head
from spoolwatch.features.logs.exim_routes import ADDRESS, Target, as_deferred, read_target, route_of
from spoolwatch.features.logs.join.addresses import LONGEST_ADDRESS, untagged
from spoolwatch.features.logs.join.join import MOST_WAITING, Join
from spoolwatch.features.logs.join.messages import LONGEST_REPLY, Delivery, Message
from spoolwatch.features.logs.stamps import Stamps
from spoolwatch.state.component import Component
from spoolwatch.state.namespace import Namespace
from spoolwatch.state.stored_dict import StoredDict
from spoolwatch.traffic_events import Fate, Fault, LoginFailed, Outcome, Refused, Refuser

_OUTCOMES: dict[str, Outcome] = {"==": "deferred", "**": "bounced"}
_BASE_62 = string.digits + string.ascii_uppercase + string.ascii_lowercase
_EXPIRED = "retry timeout exceeded"
_LONGEST_ENTRY = 8192  # Exim's own bound
_MOST_HELD = 512

# The start of an entry that syslog has in pieces, by process, and cutthrough deliveries, by id.
_HELD = Component("exim held lines", 1, {"held": str})

_DATE = r"\d{4}-\d\d-\d\d "
_START = rf"(?:{_DATE}[\d:.]++ (?:[+-]\d{{4}} |)|)(?:\[\d++\] |)"  # the stamp is left only within syslog's
# Longer from 4.97. It begins with the time, whose first digit tells it from a host's name.
_QUEUE_ID = r"[1-4]\w{5}-\w{6}(?:\w{5}-\w{4}|-\w\w)"
_ID = rf"{_START}(?P<id>{_QUEUE_ID}) "
_ANY = rf"{_START}(?:{_QUEUE_ID} |)"
_QUOTED = r'(?>[^"\\]++|\\.)*+'
_TO_COLON = r"(?>[^:]++|:(?! |$))*+"
_FLAG = r"(?:L[.*-]*+|K|PRDR|DS|TFO\*?+|ARC)(?![^ :])"
_CONNECTION = rf'(?> (?:I|Ci|X|CV|SNI|PRX|DT)=(?>[^ :]++|:(?! ))*+| DN="{_QUOTED}"| {_FLAG})*+'
# A verified name, the HELO in parentheses, and the address. Only a HELO that should be refused has `) [` in it.
_CLIENT = r"(?:[^ (\[]++ |)(?:\((?:(?>.*?\) (?=\[))){1,8}?|)\[(?P<client>[^\] ]{1,64}+)\](?::\d++|)"
_WHO = rf"(?: ?+DS |)(?:H={_CLIENT}{_CONNECTION}(?: U=[^ ]++|)|U=(?P<user>[^ ]++)){_CONNECTION}"
_LOGIN = r"(?> A=[^ :]++(?::(?P<login>(?>[^ :]++| (?![A-Z]++[ =]|(?:temporarily |)rejected ))*+)|)|)"

_ARRIVAL = (
    rf"{_ID}[<(]= (?:<>|(?P<sender>{ADDRESS}))(?: R=(?P<parent>[\w-]++)|)(?: {_WHO}|)"
    rf"(?: P=[^ ]++|){_CONNECTION}{_LOGIN}"
)
# With `+smtp_mailauth` a colon may follow the login, and then any text of the client's.
_AFTER_LOGIN = (
    rf"(?:(?::[^ ]*+|){_CONNECTION} S=\d++(?> (?:M8S|DKIM|RT|Q)=[^ ]*+| {_FLAG})*+"
    rf"(?: id\*?+=(?P<message_id>{ADDRESS})|)"
    rf'(?: T="{_QUOTED}"|)(?: from <{ADDRESS}>|)(?: for(?P<recipients>(?> (?!\[){ADDRESS})*+)|)$|:)'
)
_BEFORE_ROUTER = rf"(?> (?:F|P|SRS)=<{ADDRESS}>| Q=[^ ]++)*+"
_FIELD = r" (?:[FPQRT]|SRS)="
# Exim writes the final address unquoted, but in lower case, and then the original in its quotes.
_TARGET = rf"(?>[^ \\]++|\\.| <{ADDRESS}>|(?!{_FIELD}) )++(?={_FIELD})"
_UNROUTED_TARGET = rf"(?>.*? <(?=[^ \\\"]*+[\\\"]){ADDRESS}>)|(?>[^ :]++|:(?! )| (?!(?:routing |)defer \())++"
_DELIVERY = (
    rf"{_ID}(?P<flag>[-=>*]>|==|\*\*) (?P<target>{_TARGET}|{_UNROUTED_TARGET}){_BEFORE_ROUTER}"
    r"(?: R=(?P<router>[^ :]++)|)(?: T=(?P<transport>[^ :]++)|)(?: S=\d++|)"
    r"(?: (?:routing |)defer \((?:[1-9]\d*+\): (?P<error>(?>[^ :]++| (?!H=|DT=))*+)|-?\d++\))|)"
    r"(?: H=(?P<host>[^ ]++)(?: DS|)(?: \[(?P<address>[^\]]++)\](?::(?P<port>\d++)|)\*?+|)|)"
    rf'{_CONNECTION}(?:: (?P<reason>.*+)|(?>.*? C=")(?P<confirmation>{_QUOTED})|)'
)
_AUTHENTICATOR = rf"{_ANY}(?P<name>[^ ]++) authenticator failed for (?:H=|){_CLIENT}{_CONNECTION}(?: U=[^ :]++|): "
_REPLY = r": (?P<reply>.*+)"
_TEMPORARILY = r"(?P<temporary>temporarily |)"
_OF_CONTENT = ("after DATA", "during MIME", "DKIM", "by local_scan", "by non-SMTP")

# Those that go to the panic log too, by how they begin.
_ERRORS = (
    r"(?:[Ff]ail(?:ed|ure)|[Uu]nable) (?:to|setting|writing) ",
    r"(?:[Cc]annot|[Cc]an't|[Cc]ould not|Couldn't|[Ee]xpansion of|[Tt]aint(?:ed|)) ",
    r"(?:[Aa]ttempt to|[Ff]ork (?:failed|of)) ",
    r"(?:Exim configuration|Exim internal|[Ii]nternal (?:ACL |)(?:error|problem)|Berkeley DB error|exim user lost)",
    r"(?:(?:malware|spam|regex) acl condition|DCC|daemon|queue run|DKIM: signing failed|acl_smtp_mime): ",
    r"(?:socket bind\(\)|listen\(\) failed|IPv\d socket creation|SIGSEGV|SEGV_|Error in system filter|routing loop)",
    r"(?:[^ ]++ transport process |remote delivery process |process \d++ crashed|Delivery status for |Wrong ownership)",
    r"(?:\d++ \w++\(\) failure|bad (?:memory|value)|invalid value for|non-existent configuration|tainted search query)",
)
_WARNINGS = (
    r"(?:spool|log) directory space check failed",
    r"(?:Format error in|Error reading) spool file|Spool error|Abandon queue run|Error in [^ ]++ router",
    r"Warning: (?:No server certificate|purging the environment)|WARNING: |ALERT: ",
    r"DKIM: message could not be signed|local_scan\(\) function |redirection process |Message abandoned: ",
    r"[^ ]++ authenticator (?:failed H=|\()",  # as a client, or in its SASL library
)
_ROUTINE = (
    r"(?:(?:Start|End) (?:'[^']*+' |)queue run|cwd=|exim [^ ]++ daemon |pid \d++: SIGHUP|notify triggered)",
    r"(?:SMTP (?:connection|call|command timeout|data timeout|protocol|syntax)|no MAIL in|unexpected disconnection) ",
    r"(?:no (?:host name|IP address) found|no immediate delivery|ident connection to|Long \w++ lookup|list matching) ?",
    r"(?:TLS (?:error|session|ALPN)|SSL[_ ]|DANE |DNS list lookup|dnssec fail|CNAME loop|host name alias list)",
    r"listen backlog ",
    r"(?:DKIM|DMARC|ARC|SPF|SA|PRDR)[: ]",
    r"(?:ETRN|VRFY failed for|ignoring AUTH=[^ ]*+|unqualified verify rejected:|(?:temporarily |)rejected \") ?",
    r"(?:Message is frozen|Message removed|Frozen|Unfrozen|(?:un|)frozen by|removed by|cancelled by|moved from)",
    r"(?:Spool file |Delivery deferred by|original recipients ignored|rescind the above|peer close after)",
    r"(?:(?:address|recipient) <|sender address changed|\"[^\"]*+\" from [\w:-]++ rewritten|qualify/rewrite)",
    r"(?:remote host address is the local host|lowest numbered MX record|(?:ridiculously |over)long message)",
    r"(?:\[[^\] ]++\] (?:SSL verify|after QUIT)|[^ ]++ \[[^\] ]++\](?::\d++|):? (?:Connection|No route|Network))",
    rf"(?:<{ADDRESS}>: [^ ]++ transport output|{_TO_COLON}: error ignored)",
    r"(?:Sender identification U=|check_mail_permissions |REJECT \[)",  # cPanel's and Debian's own
)

_is_own_stamp = re.compile(_DATE).match
_is_own_path = re.compile(r"(?:main|reject|panic)log[^/]*+$|exim[^/]*+/?+[^/]*+$").search
_is_about_a_message = re.compile(_ID, re.ASCII).match
_may_quote_a_sender = re.compile(
    rf'{_START}(?:{_QUEUE_ID} |\w++=|"|(?:ETRN|VRFY failed|SMTP connection|TLS ALPN|rejected|ignoring) )', re.ASCII
).match
_is_wrapped = re.compile(r"\[\d++[/\\]|message repeated").match
# In the reject log a letter marks the headers that Exim knows, and a space the others.
_is_continuation = re.compile(r"[ \t]|Envelope-(?:from|to): <|[BCFIPRST*] [!-9;-~]++ *+:|\*\*\* truncated").match
_each_recipient = re.compile(f" {ADDRESS}").findall


@lru_cache(maxsize=256)
def _log_of(path: str) -> str:
    name = path.rpartition("/")[2]
    return next((log for log in ("reject", "panic") if log in name), "main")


def _time_in(queue_id: str) -> float:
    return reduce(lambda time, digit: time * len(_BASE_62) + _BASE_62.find(digit), queue_id[:6], 0)


def _note_deferred(message: Message, recipient: str, original: str) -> None:
    names = recipient[:LONGEST_ADDRESS], original[:LONGEST_ADDRESS]
    if original and names not in message.deferred_aliases and len(message.deferred_aliases) < MOST_WAITING:
        message.deferred_aliases += (names,)


class Exim(Dialect):
    """Its `daemons` are the logs: `main`, `reject`, `panic` and `syslog`."""

    name = "exim"
    mention = r"\bexim4?\[\d"

    def __init__(self, join: Join, stamps: Stamps, namespace: Namespace) -> None:
        super().__init__(join, stamps, namespace)
        self._held = StoredDict[str](namespace.within("held").open(_HELD), str, _MOST_HELD)
        self._rejects = InTwoFiles(namespace.within("rejects"))
        self._panics = InTwoFiles(namespace.within("panics"))
        self._in_syslog = InARow(namespace.within("syslog"))
        self._files: dict[str, Writer] = {}

    def writer_of(self, head: Head) -> Writer | None:
        return self.writer(head, "syslog") if head.program in ("exim", "exim4") else None

    def own_writer(self, stamp: str, head: str, text: str) -> Writer | None:
        if not _is_own_stamp(stamp):
            return None
        is_own = _is_about_a_message(text) or _is_own_path(self.place) or self._file("main").knows(text)
        return self._file(_log_of(self.place)) if is_own else None

    def begins_own_message(self, head: str) -> bool:
        return bool(_may_quote_a_sender(head))

    def is_continuation(self, text: str) -> bool:
        return bool(_is_continuation(text))

    def held_ids(self) -> Collection[str]:
        return self._held.entries

    def save(self) -> None:
        for state in (self._held, self._rejects, self._panics, self._in_syslog):
            state.save()

    def _file(self, log: str) -> Writer:
        if log not in self._files:
            self._files[log] = self.writer(Head("", self.name, ""), log)
        return self._files[log]

    def _is_copy(self, line: Line, fields: Fields, time: float, files: InTwoFiles) -> bool:
        if line.writer.daemon == "syslog":
            return self._in_syslog.is_copy(fields.string, line.process_key)
        return files.is_copy(fields.string, time, in_main=line.writer.daemon == "main")

    def _take_held(self, key: str) -> str:
        text = self._held.entries.get(key, "")
        if key in self._held.entries:
            self._held.drop(key)
        return text

    def _piece(self, line: Line, fields: Fields) -> bool:
        """Only an entry's first line is read. The rest are a rejected message's headers."""
        self.time_of(line.stamp)
        start = self._take_held(line.process_key)
        if fields["number"] == "1":
            start = ""
        elif not start:
            return True
        entry = (start + fields["text"])[:_LONGEST_ENTRY]
        if fields["cut"] == "/" and fields["number"] != fields["pieces"]:
            self._held.put(line.process_key, entry)
            return True
        return not _is_wrapped(entry) and line.read(entry)

    def _arrival(self, line: Line, fields: Fields) -> None:
        time = self.time_of(line.stamp)
        found = fields.groupdict("")
        queue_id = found["id"]
        queue = line.writer.queue
        sender = found["sender"]
        if found["client"]:
            message = self.join.accept(queue_id, queue, found["client"], found["login"])
        elif found["user"] and (sender or not found["parent"]):
            message = self.join.submit(queue_id, queue, f"user={found['user'][:LONGEST_ADDRESS]}", sender)
        else:
            message = self.join.begin_unseen(queue_id, queue)
        message.arrived = time
        message.message_id = found.get("message_id", "")[:LONGEST_ADDRESS]
        self.join.enqueue(message, sender, len(_each_recipient(found.get("recipients", ""))))
        for entry in self._take_held(queue_id).splitlines():
            line.read(entry)

    def _delivery(self, line: Line, fields: Fields) -> None:
        time = self.time_of(line.stamp)
        queue_id, flag, target, router, transport, error, host, address, port, reason, answer = fields.groups("")
        message = self.join.queue.find(queue_id, line.writer.queue)
        if not message and flag == ">>":  # cutthrough is logged before the arrival
            self._held.put(queue_id, f"{self._held.entries.get(queue_id, '')}{fields.string}\n"[:_LONGEST_ENTRY])
            return
        message = message or self.join.begin_unseen(queue_id, line.writer.queue)
        delay = max(time - (message.arrived or _time_in(queue_id)), 0.0)
        outcome = _OUTCOMES.get(flag, "sent")
        name = transport or router
        route = route_of(name, host, address, port, is_sent=outcome == "sent", has_copy=bool(message.copy))
        recipient, original = read_target(target, answer if route.kind == "mailbox" else "")
        if outcome == "deferred":
            _note_deferred(message, recipient, original)
        elif message.deferred_aliases and route.kind != "relay":
            recipient, original = as_deferred(Target(recipient, original), message.deferred_aliases)
        reply = answer or ": ".join(filter(None, (error, reason.partition(" DT=")[0])))
        fate: Fate | None = "expired" if outcome == "bounced" and reply.endswith(_EXPIRED) else None
        self.join.deliver(message, Delivery(time, delay, recipient, original, route, outcome, reply, fate))

    def _set_aside(self, line: Line, fields: Fields) -> None:
        time = self.time_of(line.stamp)
        if message := self.join.queue.find(fields["id"], line.writer.queue):
            self.join.note(message, time, cast(Fate, fields.lastgroup), fields[fields.lastgroup or 0])

    def _completed(self, line: Line, fields: Fields) -> None:
        message = self.join.queue.find(fields["id"], line.writer.queue)
        if message and message.deferred_by:
            self.join.give_up(message, self.time_of(line.stamp))
        elif message:
            self.join.remove(message)

    def _rejected(self, line: Line, fields: Fields) -> None:
        if not self._is_copy(line, fields, self.time_of(line.stamp), self._rejects):
            self._refused(line, fields)

    def _refused(self, line: Line, fields: Fields) -> None:
        time = self.time_of(line.stamp)
        found = {name: text[:LONGEST_ADDRESS] for name, text in fields.groupdict("").items()}
        login, sender, recipient = (found.get(name, "").lower() for name in ("login", "sender", "recipient"))
        stage = found.get("stage", "")
        by: Refuser = "filter" if stage.startswith(_OF_CONTENT) else "server"
        reply = (found["reply"] or f"rejected {stage}".rstrip())[:LONGEST_REPLY]
        client = found.get("client") or "local"
        is_temporary = bool(found.get("temporary"))
        refusal = Refused(time, 0.0, client, login, untagged(sender), recipient, by, reply, is_temporary)
        if about := _is_about_a_message(fields.string):
            refusal.queue_id = about["id"]
        self.emit(refusal)

    def _login_failed(self, line: Line, fields: Fields) -> None:
        time = self.time_of(line.stamp)
        if not self._is_copy(line, fields, time, self._rejects):
            name = (fields["login"] or "").removesuffix(")")[:LONGEST_ADDRESS].lower()
            self.emit(LoginFailed(time, 0.0, name, fields["client"], "smtp", 1))

    def _authenticator_broken(self, line: Line, fields: Fields) -> None:
        time = self.time_of(line.stamp)
        if not self._is_copy(line, fields, time, self._rejects):
            text = f"{fields['name']} authenticator: {fields['reason'].removeprefix(': ')}"
            self.emit(Fault(time, 0.0, self.name, "warning", text[:LONGEST_REPLY]))

    def _known_error(self, line: Line, fields: Fields) -> None:
        if not self._is_copy(line, fields, self.time_of(line.stamp), self._panics):
            self._error(line, fields)

    def _error(self, line: Line, fields: Fields) -> None:
        self.emit(Fault(self.time_of(line.stamp), 0.0, self.name, "error", fields["text"][:LONGEST_REPLY]))

    def _warning(self, line: Line, fields: Fields) -> None:
        self.emit(Fault(self.time_of(line.stamp), 0.0, self.name, "warning", fields["text"][:LONGEST_REPLY]))

    def _unknown(self, line: Line, fields: Fields) -> bool:
        """Exim's own stamp within syslog's is no further envelope."""
        return False

    _KNOWN_ERROR = rf"{_ANY}(?P<text>(?:{'|'.join(_ERRORS)}).*+)"
    table = (
        Rule("panic", _KNOWN_ERROR, _known_error),
        Rule("panic", rf"{_ANY}(?P<text>.++)", _error),
        # A message's life. An arrival whose end cannot be read still tells who sent it.
        Rule("", rf"{_ID}Completed", _completed),
        Rule("", _ARRIVAL + _AFTER_LOGIN, _arrival),
        Rule("", _ARRIVAL, _arrival),
        Rule("", rf"{_ID}[-=]> (?P<discarded>blackhole \(.*+|discarded \(system filter\)$)", _set_aside),
        Rule("", rf"{_ID}(?:(?P<held>Frozen.*+|frozen by .*+)|(?P<removed>removed by .*+))", _set_aside),
        Rule("", rf"{_ID}[-=]> >(?>.*? T=)address_reply"),
        Rule("", _DELIVERY, _delivery),
        Rule("syslog", r"\[(?P<number>\d++)(?P<cut>[/\\])(?P<pieces>\d++)\] ?+(?P<text>.*+)", _piece),
        # Logins.
        Rule("", rf"{_AUTHENTICATOR}535 [^(]*+(?:\(set_id=(?P<login>.*+)|)", _login_failed),
        Rule("", rf"{_AUTHENTICATOR}435 [^(:]*+(?:\(set_id=(?>.*?\)(?=: ))|)(?P<reason>.*+)", _authenticator_broken),
        Rule("", _AUTHENTICATOR),
        # Refusals.
        Rule(
            "",
            rf"{_ANY}{_WHO}(?: F=<(?P<sender>{ADDRESS})>|){_LOGIN} {_TEMPORARILY}rejected "
            rf"(?!MAIL <)(?P<stage>(?:RCPT <?+(?P<recipient>{ADDRESS})|){_TO_COLON})(?:{_REPLY}|)",
            _rejected,
        ),
        Rule(
            "",
            rf"{_ANY}{_WHO} {_TEMPORARILY}rejected (?P<stage>MAIL) <(?P<sender>{ADDRESS}){_TO_COLON}(?:{_REPLY}|)",
            _rejected,
        ),
        Rule(
            "",
            rf"{_ANY}F=<?+(?P<sender>{ADDRESS})>?+(?: {_WHO}|)(?: P=[^ ]++|){_CONNECTION} "
            rf"{_TEMPORARILY}rejected (?P<stage>by [^:]++){_REPLY}",
            _rejected,
        ),
        Rule("", rf"{_ANY}rejected (?:HELO|EHLO|MAIL) from {_CLIENT}{_CONNECTION}{_REPLY}", _rejected),
        Rule("", rf"{_ANY}rejected (?:MAIL FROM:|from )<(?P<sender>{ADDRESS})> {_WHO}{_REPLY}", _rejected),
        Rule("", rf"{_ANY}(?P<temporary>rejected MAIL command) {_WHO}{_REPLY}", _rejected),
        Rule("", rf"{_ANY}(?P<reply>unqualified (?:sender|recipient)) rejected: <{ADDRESS}> {_WHO}", _rejected),
        Rule(
            "",
            rf"{_ANY}(?P<reply>too many recipients): (?:message|(?P<temporary>excess temporarily)) rejected: "
            rf"sender=<(?P<sender>{ADDRESS})> {_WHO}",
            _rejected,
        ),
        Rule("", rf"{_ANY}{_TEMPORARILY}refused connection from {_CLIENT}{_CONNECTION}:? (?P<reply>.*+)", _rejected),
        Rule("", rf"{_ANY}Connection from {_CLIENT}{_CONNECTION} (?P<temporary>refused){_REPLY}", _refused),
        # Faults.
        Rule("", _KNOWN_ERROR, _known_error),
        Rule("", rf"{_ANY}(?P<text>(?:{'|'.join(_WARNINGS)}).*+)", _warning),
        Rule("", rf'{_ANY}{_WHO} Warning: (?P<text>ACL "warn" statement skipped.*+)', _warning),
        Rule(
            "",
            rf"{_ANY}TLS error on (?:SMTP |)connection(?: Ci=\d++|) from {_CLIENT}{_CONNECTION} "
            r"(?P<text>\((?:cert/key setup|SSL_CTX_use_).*+)",
            _warning,
        ),
        # Routine. After a host come an ACL's warnings, and each failure on the way to a delivery's own line.
        Rule("", rf"{_ANY}(?>{_WHO})(?: F=<{ADDRESS}> RCPT |(?! F=| (?:temporarily |)rejected ))"),
        Rule("", rf"{_ANY}(?:{'|'.join(_ROUTINE)})"),
        Rule("syslog", _DATE, _unknown),
    )
