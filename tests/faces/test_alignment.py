import subprocess

import numpy as np
import pytest
from face_weights import LANDMARKS, RESNET

from tva.errors import TvaError
from tva.faces.alignment import aligned_faces, open_aligner
from tva.faces.tracker import MAX_HIDDEN_FRAMES
from tva.video.encode import encode_video

HEAD = (10, 0, 200)


@pytest.fixture(scope="module")
def align(tmp_path_factory):
    path = tmp_path_factory.mktemp("alignment") / "clip.avi"
    with open_aligner(LANDMARKS) as aligner:

        def align_frames(*frames):
            encode_video(path, frames)
            return [face for _, face in aligner.align_faces(path)]

        yield align_frames


@pytest.fixture(scope="module")
def is_subject(align, scene):
    """Return a predicate that is true for the astronaut's face and false for its mirror image."""
    reference = align(scene(HEAD))[0][50:150, 50:150].astype(float)
    return lambda face: face is not None and np.abs(face[50:150, 50:150] - reference).mean() < 12


def test_each_frame_up_to_the_limit_gives_its_time_and_its_face_or_none(tmp_path, scene):
    encode_video(tmp_path / "clip.avi", [scene(), scene(HEAD), scene(), scene(HEAD), scene(HEAD)], fps=10)
    times, faces = zip(*aligned_faces(tmp_path / "clip.avi", LANDMARKS, limit=4), strict=True)
    assert times == pytest.approx([0, 0.1, 0.2, 0.3])
    assert [face is None for face in faces] == [True, False, True, False]
    assert (faces[1].shape, faces[1].dtype) == ((200, 200, 3), np.uint8)


@pytest.mark.parametrize(
    ("size", "head"),
    [((176, 144), (30, 20, 110)), ((360, 640), (40, 300, 280)), ((3840, 2160), (2000, 500, 1400))],
    ids=["small", "portrait", "4k"],
)
def test_a_face_is_the_same_at_any_size_and_position(align, scene, is_subject, size, head):
    assert all(map(is_subject, align(*[scene(head, size=size)] * 2)))


def test_a_face_is_tracked_as_it_moves_and_is_reacquired_after_a_cut(align, scene, is_subject):
    assert all(map(is_subject, align(*(scene((left, 0, 200), size=(520, 200)) for left in (-40, -25, -10, 310)))))


def test_the_largest_face_is_kept_when_another_grows_and_while_it_is_hidden(align, scene, is_subject):
    def draw_frame(heads, bystander_side):
        return scene(*heads, size=(500, 280), mirrored=[(220, 0, bystander_side)])

    faces = align(draw_frame([HEAD], 140), draw_frame([HEAD], 280), draw_frame([], 280), draw_frame([HEAD], 280))
    assert [is_subject(face) for face in faces] == [True, True, False, True]
    assert faces[2] is None
    *_, last_hidden, replacement = align(draw_frame([HEAD], 140), *[draw_frame([], 140)] * (MAX_HIDDEN_FRAMES + 1))
    assert last_hidden is None
    assert replacement is not None
    assert not is_subject(replacement)


@pytest.fixture(scope="module")
def identify_faces(align, is_subject):
    """Return a function that gives one letter per frame: S for the subject, b for a bystander, and . for no face."""
    return lambda *frames: "".join("." if face is None else "S" if is_subject(face) else "b" for face in align(*frames))


@pytest.mark.parametrize(
    ("bystander", "empty_count", "hidden_count"),
    [
        ((340, 20, 140), 0, 3),
        ((230, 0, 280), 0, 3),
        ((165, 0, 200), 2, 1),
        ((340, 20, 140), 2, MAX_HIDDEN_FRAMES + 2),
    ],
    ids=["smaller", "larger", "adjacent", "long-occlusion"],
)
def test_a_late_bystander_does_not_take_the_track(identify_faces, scene, bystander, empty_count, hidden_count):
    empty, alone = scene(size=(520, 280)), scene(HEAD, size=(520, 280))
    both, hidden = (scene(*heads, size=(520, 280), mirrored=[bystander]) for heads in ([HEAD], []))
    actual = identify_faces(*[empty] * empty_count, alone, both, *[hidden] * hidden_count, both)
    assert actual == "." * empty_count + "SS" + "." * hidden_count + "S"


def test_a_bystander_who_enters_while_the_subject_is_hidden_does_not_take_the_track(identify_faces, scene):
    empty, alone = scene(size=(520, 200)), scene(HEAD, size=(520, 200))
    both, hidden = (scene(*heads, size=(520, 200), mirrored=[(300, 0, 200)]) for heads in ([HEAD], []))
    assert identify_faces(alone, hidden, hidden, both) == "S..S"
    assert identify_faces(alone, *[empty] * MAX_HIDDEN_FRAMES, hidden, both) == "S" + "." * MAX_HIDDEN_FRAMES + ".S"


def test_a_bystander_who_steps_in_front_of_the_subject_does_not_take_the_track(identify_faces, scene):
    alone = scene(HEAD, size=(400, 200))
    beside, in_front = (scene(HEAD, size=(400, 200), mirrored=[(left, 0, 200)]) for left in (190, 10))
    assert identify_faces(alone, beside, in_front, in_front, beside) == "SS..S"


def test_a_bystander_with_the_same_appearance_is_distinguished_by_position(align, scene):
    alone, both, hidden = (scene(*heads, size=(520, 200)) for heads in ([HEAD], [HEAD, (300, 0, 200)], [(300, 0, 200)]))
    assert [face is None for face in align(alone, both, hidden, both)] == [False, False, True, False]


def test_another_person_is_tracked_after_a_cut_until_the_subject_returns(identify_faces, scene):
    alone = scene(HEAD, size=(520, 200))
    both, other = (scene(*heads, size=(520, 200), mirrored=[(300, 0, 200)]) for heads in ([HEAD], []))
    actual = identify_faces(alone, *[other] * (MAX_HIDDEN_FRAMES + 2), both, other)
    assert actual == "S" + "." * MAX_HIDDEN_FRAMES + "bbS."


def test_an_abrupt_change_of_lighting_does_not_interrupt_the_track(align, scene):
    frame = scene(HEAD)
    assert all(face is not None for face in align(frame, (frame * [0.5, 0.7, 1]).astype(np.uint8), frame))


def test_an_anamorphic_video_is_aligned_as_displayed(tmp_path, scene, is_subject):
    encode_video(tmp_path / "square.avi", [scene(HEAD)])
    command = ["ffmpeg", "-v", "error", "-i", tmp_path / "square.avi", "-vf", "scale=160:200,setsar=3/2"]
    subprocess.run([*command, "-c:v", "ffv1", tmp_path / "anamorphic.mkv"], check=True)
    for apply_sar in (True, False):
        ((_, face),) = aligned_faces(tmp_path / "anamorphic.mkv", LANDMARKS, apply_sar=apply_sar)
        assert is_subject(face) == apply_sar


def test_a_video_does_not_depend_on_the_previous_video(align, scene):
    first = align(scene(HEAD))
    align(scene((30, 10, 180)))
    assert np.array_equal(align(scene(HEAD)), first)


def test_a_frame_too_small_for_any_face_has_none(align):
    assert align(np.zeros((2, 2, 3), np.uint8)) == [None]


@pytest.mark.parametrize(
    ("landmarks", "message"), [(RESNET, "not dlib's unpacked shape_predictor_5"), (RESNET.with_name("no"), "no such")]
)
def test_an_invalid_landmark_file_is_named_in_the_error(tmp_path, scene, landmarks, message):
    encode_video(tmp_path / "clip.avi", [scene(HEAD)])
    with pytest.raises(TvaError, match=f"{landmarks.name}.*{message}"):
        list(aligned_faces(tmp_path / "clip.avi", landmarks))
