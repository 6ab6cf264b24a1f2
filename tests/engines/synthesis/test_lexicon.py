import asyncio
import os
import pickle
import weakref

import pytest

from engines.synthesis.lexicon import MAX_SPELLED_LETTERS, Lexicon
from engines.synthesis.utterance import GlossSpec
from signcast import FormatError, MotionError, save
from tests.support.letters import build_letter_take, compute_handshape_errors, load_gloss
from tests.support.rigs import slice_clip


def create_files(directory, *names):
    """Create empty files, and date the directories back, so that the index relies on their timestamps."""
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    for parent in {directory, *((directory / name).parent for name in names)}:
        os.utime(parent, (1e9, 1e9))
    return directory


def resolve_gloss(lexicon, gloss, **controls):
    return lexicon.resolve_items([GlossSpec(gloss, **controls)])[0]


def list_letter_files(lexicon, gloss):
    return [file and file.path.name for _, file in resolve_gloss(lexicon, gloss).letters]


@pytest.mark.parametrize(
    ("names", "gloss", "expected"),
    [
        (["ilik", "\u0131l\u0131k"], "ILIK", "\u0131l\u0131k"),
        (["ilik", "\u0131l\u0131k"], "İLİK", "ilik"),
        (["ilik", "\u0131l\u0131k"], "ilik", "ilik"),
        (["ILIK", "I\u0307LI\u0307K"], "ilik", "I\u0307LI\u0307K"),
        (["ILIK", "İLİK"], "\u0131l\u0131k", "ILIK"),
        (["ILIK", "ilik", "\u0131ş\u0131k"], "ilik", "ilik"),
        (["milk", "\u0131l\u0131k"], "MILK", "milk"),
        (["MILK"], "milk", "MILK"),
    ],
)
def test_turkish_i_selects_the_right_clip(tmp_path, names, gloss, expected):
    lexicon = Lexicon(create_files(tmp_path, *(name + ".bvh" for name in names)))
    assert resolve_gloss(lexicon, gloss).file.path.stem == expected


@pytest.mark.parametrize("names", [("HI.bvh", "hi.glb"), ("a/hi.signcast", "b/hi.glb")])
def test_duplicate_gloss_stops_the_start(tmp_path, names):
    with pytest.raises(FormatError, match="are both the gloss"):
        Lexicon(create_files(tmp_path, *names))


def test_recording_yields_to_its_export(tmp_path):
    lexicon = Lexicon(create_files(tmp_path, "hi.signcast", "hi.glb", "bye.signcast"))
    assert [resolve_gloss(lexicon, name).file.path.suffix for name in ("hi", "bye")] == [".glb", ".signcast"]


def test_linked_directories_are_read_once(tmp_path):
    directory = create_files(tmp_path, "signs/own/hi.bvh", "shared/bye.bvh") / "signs"
    links = {"shared": "shared", "again": "shared", "alias": "signs/own", "own/cycle": "signs", "bad": "none"}
    for name, target in links.items():
        (directory / name).symlink_to(tmp_path / target)
    (directory / "self").symlink_to("self")
    lexicon = Lexicon(directory)
    assert lexicon.list_glosses() == ["bye", "hi"]
    assert resolve_gloss(lexicon, "hi").file.path.parent.name == "own"


def test_added_and_removed_clips_are_noticed_by_the_next_request(tmp_path):
    lexicon = Lexicon(create_files(tmp_path, "deep/old.bvh"))
    (tmp_path / "deep/new.bvh").touch()
    assert resolve_gloss(lexicon, "NEW").file.path.name == "new.bvh"
    (tmp_path / "deep/old.bvh").unlink()
    with pytest.raises(MotionError, match=r"the lexicon has no 'old'$"):
        resolve_gloss(lexicon, "old")
    (tmp_path / "deep/new.bvh").rename(tmp_path / "new.glb")
    assert resolve_gloss(lexicon, "new").file.path.name == "new.glb" and lexicon.list_glosses() == ["new"]


def test_duplicate_added_later_is_logged_and_ignored(tmp_path, caplog):
    lexicon = Lexicon(create_files(tmp_path, "hi.glb"))
    (tmp_path / "hi.bvh").touch()
    assert lexicon.list_glosses() == lexicon.list_glosses() == ["hi"]
    assert resolve_gloss(lexicon, "hi").file.path.name == "hi.glb"
    assert caplog.text.count("are both the gloss 'hi'") == 1


def test_replaced_clip_is_read_again(tmp_path):
    save(build_letter_take("A"), tmp_path / "A.bvh")
    lexicon = Lexicon(tmp_path)
    old_signs = [load_gloss(lexicon, gloss) for gloss in ("A", "fs-A")]
    assert [load_gloss(lexicon, gloss) for gloss in ("A", "fs-A")] == old_signs
    (tmp_path / "A.bvh").write_text("HIERARCHY")
    with pytest.raises(FormatError, match=r"^A\.bvh: "):
        load_gloss(lexicon, "A")
    save(replacement := build_letter_take("B"), tmp_path / "A.bvh")
    for gloss in ("A", "fs-A"):
        clip = load_gloss(lexicon, gloss).clip
        assert compute_handshape_errors(clip, slice_clip(replacement, 60, 61)).min() < 1


def test_letter_clips_are_preferred_to_generated_letters(tmp_path):
    lexicon = Lexicon(create_files(tmp_path, "a.bvh", "b.bvh", "fs-B.bvh", "Ñ.bvh"), alphabet="asl")
    assert list_letter_files(lexicon, "fs-ABCñ7") == ["a.bvh", "fs-B.bvh", None, "Ñ.bvh", None]


def test_pronoun_does_not_replace_the_generated_letter(tmp_path):
    assert list_letter_files(Lexicon(create_files(tmp_path, "I.bvh"), alphabet="asl"), "fs-HI") == [
        None,
        None,
    ]


def test_clip_of_a_whole_spelled_word_is_played_as_a_sign(tmp_path):
    lexicon = Lexicon(create_files(tmp_path, "fs-OK.bvh"), alphabet="asl")
    assert resolve_gloss(lexicon, "fs-ok").file and list_letter_files(lexicon, "fs-BOOK") == [None] * 4


def test_spelling_without_any_letter_names_the_alphabet_option(tmp_path):
    with pytest.raises(MotionError, match=r"no letter 'A', 'N': .* --alphabet asl"):
        resolve_gloss(Lexicon(create_files(tmp_path, "HELLO.bvh")), "fs-ANNA")


def test_every_gloss_without_a_sign_is_named(tmp_path):
    lexicon = Lexicon(create_files(tmp_path, "A.bvh"))
    with pytest.raises(MotionError, match=r"has no 'AA', 'fs-ABC' \(no letter 'B', 'C'\)$"):
        lexicon.resolve_items([GlossSpec(gloss) for gloss in ("AA", "fs-AA", "fs-ABC", "AA")])


def test_only_glosses_without_a_clip_are_reported_as_unknown(tmp_path):
    lexicon = Lexicon(create_files(tmp_path, "hi.bvh"), alphabet="asl", spell_unknown=True)
    entries = lexicon.resolve_items([*map(GlossSpec, ("hi", "fs-Al", "Bo")), GlossSpec(pause=1)])
    assert [(len(entry.letters), entry.is_unknown) for entry in entries] == [
        (0, False), (2, False), (2, True), (0, False)
    ]  # fmt: skip


def test_spelling_is_limited_to_five_letters_a_second():
    lexicon = Lexicon(None, alphabet="asl")
    assert [3 * resolve_gloss(lexicon, "fs-A", speed=s).item.speed for s in (0.5, 4)] == [1.5, 5]


def test_too_many_letters_are_refused():
    with pytest.raises(MotionError, match=f"up to {MAX_SPELLED_LETTERS} letters, not 400"):
        Lexicon(None, alphabet="asl").resolve_items([GlossSpec("fs-" + "A" * 200)] * 2)


def test_cache_evicts_the_least_recently_used_sign_at_its_frame_limit(monkeypatch):
    monkeypatch.setattr("engines.synthesis.lexicon._MAX_CACHED_FRAMES", 70)
    lexicon = Lexicon(None, alphabet="asl")
    first, second, _, _ = (load_gloss(lexicon, gloss) for gloss in ("fs-AB", "fs-BA", "fs-AB", "fs-AA"))
    assert load_gloss(lexicon, "fs-AB") is first and load_gloss(lexicon, "fs-BA") is not second


def test_cache_keeps_few_spelled_words_and_one_rig_for_results_from_another_process(monkeypatch):
    async def run_pickled(function, *arguments):
        return pickle.loads(pickle.dumps(function(*arguments)))

    async def load_words():
        glosses = ("fs-AB", "fs-BA", "fs-ABA", "fs-BAB")
        return [
            await lexicon.load_sign_async(resolve_gloss(lexicon, gloss), run_pickled) for gloss in glosses
        ]

    monkeypatch.setattr("engines.synthesis.lexicon._MAX_CACHED_WORDS", 2)
    lexicon = Lexicon(None, alphabet="asl")
    signs = asyncio.run(load_words())
    assert len({sign.clip.rig for sign in signs}) == 1
    references = [*map(weakref.ref, signs)]
    del signs
    assert [reference() is not None for reference in references] == [False, False, True, True]


@pytest.mark.parametrize(
    ("old_name", "new_name", "gloss"),
    [("a/HELLO.signcast", "a/HELLO.glb", "HELLO"), ("a/ilik.bvh", "b/\u0131l\u0131k.bvh", "ILIK")],
)
def test_new_file_that_shadows_a_gloss_is_used_at_once(tmp_path, old_name, new_name, gloss):
    lexicon = Lexicon(create_files(tmp_path, old_name))
    assert resolve_gloss(lexicon, gloss).file.path == tmp_path / old_name
    create_files(tmp_path, new_name)
    assert resolve_gloss(lexicon, gloss).file.path == tmp_path / new_name
