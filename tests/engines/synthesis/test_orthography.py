import pytest
from hypothesis import given
from hypothesis import strategies as st

from engines.synthesis.orthography import WORD_BREAK, get_spelled_text, split_letters
from signcast import MotionError


def has_ascii_letter(name):
    return name.isascii() and name.isalnum()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Anna", "Anna"),
        ("A-N-N-A", "ANNA"),
        ("Anne-Marie", "Anne Marie"),
        (" New  York_", "New York"),
        ("O\u2019Neil Jr.", "ONeil Jr"),
        ("Zoe\u0308", "Zoe"),
        ("Straße", "Strasse"),
        ("Łódź", "lodz"),
        ("İzmir", "Izmir"),
        ("B\u0661\uff12", "B12"),
    ],
)
def test_text_is_reduced_to_the_letters_of_the_alphabet(text, expected):
    assert "".join(split_letters(text, has_ascii_letter)) == expected


def test_letter_with_its_own_clip_keeps_its_accent():
    assert split_letters("n\u0303é", lambda name: name in "ñne") == ["ñ", "e"]


def test_mark_that_makes_another_letter_is_not_dropped():
    with pytest.raises(MotionError, match="no letter 'Й', '&'"):
        split_letters("Й&Й", lambda name: name == "И")


@pytest.mark.parametrize("text", ["", " - ", "..."])
def test_text_without_letters_is_refused(text):
    with pytest.raises(MotionError, match="no letters to spell"):
        split_letters(text, has_ascii_letter)


def test_prefix_matches_in_any_case():
    assert [*map(get_spelled_text, ["fs-Al", "FS-AL", "fsAl"])] == ["Al", "AL", None]


@given(st.text(max_size=6))
def test_any_text_gives_available_letters_or_an_error(text):
    try:
        letters = split_letters(text, has_ascii_letter)
    except MotionError:
        return
    assert all(word.isascii() and word.isalnum() for word in "".join(letters).split(WORD_BREAK))
