import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inweave.decoders.literals import find_literals, mismatches, repair, substitute
from inweave.decoders.review import flags_for
from inweave.models.spelling import Spelling


@pytest.mark.parametrize(
    ("text", "literals"),
    [
        ("Hi {user}, %1$s owes {{total}}", ["{user}", "%1$s", "{{total}}"]),
        ("%(name)s took %.2f s, %qD and %lu", ["%(name)s", "%.2f", "%qD", "%lu"]),
        ("Use --dry-run or (-n), not a built-in", ["--dry-run", "-n"]),
        ("Ein- und Ausgabe für »%s«-Dateien mit »--all«", ["%s", "--all"]),
        ('Tap <g id="1">Pay</g> for <x id="2"/> in <file>', ['<g id="1">', "</g>", '<x id="2"/>']),
        ("From -5 to 1,000.5 in 3-4 days, 50% off ☃", ["-5", "1,000.5", "3", "4", "50", "☃"]),
    ],
)
def test_finding(text, literals):
    assert [literal.text for literal in find_literals(text)] == literals


@pytest.mark.parametrize(
    ("text", "source", "target", "expected"),
    [
        ("Take 250 mg daily.", "Take 20 mg daily.", "Täglich 20 mg nehmen.", "Täglich 250 mg nehmen."),
        ("Move 2 to 1", "Move 1 to 2", "Nach 2 von 1", "Nach 1 von 2"),
        ("Add 1,200.75 g", "Add 1.5 g", "1,5 g zugeben", "1.200,75 g zugeben"),
        ("Hi {user}", "Hi {name}", "Hallo {name}", "Hallo {user}"),
        ("Wait 5 hours", "Wait 2 hours", "Zwei Stunden warten", None),
        ("Row 3 of 4", "Row 1 of 1", "Von 1 die Zeile 1", None),
        ("Wait 5 days", "Wait 2 hours", "2 Stunden warten", None),
    ],
)
def test_substitution(text, source, target, expected):
    assert substitute(text, source, target) == expected


@pytest.mark.parametrize(
    ("text", "output", "repaired", "flags"),
    [
        ("Take 250 mg now", "Jetzt 20 mg nehmen", "Jetzt 250 mg nehmen", []),
        ("Use --force with {a}", "--all mit {b} nutzen", "--force mit {a} nutzen", []),
        ("%d of %s", "%s von %s", "%d von %s", []),
        ("Name and size of -x", "Dateiname und -größe von -x", "Dateiname und -größe von -x", []),
        ("Use -static or -shared", "-static oder -shared", "-static oder -shared", []),
        ("Method %s", "Methode »%s« Methode »%s«.", "Methode »%s« Methode.", ["placeholders guessed"]),
        ("Version 1.5", "Version 1,5", "Version 1,5", []),
        ("☃ is cold", "ist kalt", "☃ ist kalt", ["symbols guessed"]),
        ("Load Linux 6 first", "Zuerst Linux laden", "Zuerst Linux 6 laden", ["numbers guessed"]),
        ("%s has %d", "%2$d hat %1$s", "%2$d hat %1$s", ["placeholders reordered"]),
        ("%s has %d", "%d hat %s", "%d hat %s", ["placeholders reordered"]),
        ("Wait a while", "Bitte 5 Minuten warten", "Bitte Minuten warten", ["numbers guessed"]),
        ("Hi {user}, %1$s owes {{total}}.", "Hallo {name}.", "Hallo {user} %1$s {{total}}.", ["placeholders guessed"]),
        ("<b>Pay</b>", "</b>Zahlen<b>", "</b>Zahlen<b>", ["tags misnested"]),
    ],
)
def test_repair_or_flag(text, output, repaired, flags):
    written, guesses = repair(text, output)
    assert (written, guesses + mismatches(text, written)) == (repaired, flags)


def test_a_translators_own_number_stays_but_is_flagged():
    assert repair("Wait two days", "2 Tage warten", "Wait two hours", "2 Stunden warten") == ("2 Tage warten", [])
    assert mismatches("Wait two days", "2 Tage warten") == ["numbers differ"]


sentences = st.lists(st.sampled_from(["Wort", "12", "7", "%s", "%d", "{a}", "--all", "-x", "<br>", "☃"]), max_size=6)


@settings(max_examples=300)
@given(sentences, sentences)
def test_a_repaired_output_has_exactly_the_inputs_literals(text, output):
    repaired = repair(" ".join(text), " ".join(["Wort", *output]))[0].split()
    assert sorted(x for x in repaired if x != "Wort") == sorted(x for x in text if x != "Wort")
    assert repaired.count("Wort") == output.count("Wort") + 1


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("Die Sicherungsdatei wurde kopiert", []),
        ("Die Datei wurde kopiert kopiert", ["repeated words"]),
        ("Die Sicherungsbere wurde kopiert", ["broken word"]),
        ("Die, die die Datei Zorblax", []),
        (" . ", ["blank"]),
    ],
)
def test_word_flags(text, flags):
    spelling = Spelling.of(["Die Datei wurde kopiert", "Sicherung"])
    assert flags_for("The Zorblax file", text, ["alle, die die Regel kennen"], spelling) == flags
