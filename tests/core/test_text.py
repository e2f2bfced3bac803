from simrl.core.text import printable, printable_line


def test_what_a_terminal_would_obey_is_spelt_out():
    assert printable("\x1b[2J\r\x9b\u202e\ud83d") == r"\x1b[2J\r\x9b\u202e\ud83d"


def test_lines_scripts_and_joined_emoji_stay_as_they_are():
    text = "é\t語\nمی\u200cخواهم 👩\u200d🔬"
    assert printable(text) == text


def test_a_name_stays_on_one_line():
    assert printable_line("  a\nb\u2028c\x1b") == r"  a b c\x1b"
