import numpy as np
import pytest

from tests.returnn_reference.recording import Question, Recordings


def question(width=2, files="abc"):
    return Question("run", files=files, net={"n_out": width}, params=np.float32([0.1, 0.2]))


@pytest.fixture(params=["subject.jsonl", "subject.jsonl.xz"])
def recorded(tmp_path, request):
    recordings = Recordings(tmp_path / request.param)
    for case in ("kept", "gone"):
        recordings.add(case, question(), {"y": np.float32([[1 / 3]])}, version="1.0")
    recordings.save(["kept"])
    return Recordings(recordings.path)


def test_the_same_question_gets_its_answer(recorded):
    assert recorded.answer("kept", question()) == {"y": [[0.3333333]]}


@pytest.mark.parametrize(
    "case, asked, reason",
    [
        ("gone", question(), "has no recording"),
        ("kept", question(width=3), "has changed since it was recorded, in its net"),
        ("kept", question(files="abd"), "has changed since it was recorded, in its files"),
    ],
)
def test_any_other_fails_and_says_how_to_record(recorded, case, asked, reason):
    with pytest.raises(pytest.fail.Exception, match=rf"'{case}' {reason}\. .*\n.*-m tests.returnn_reference.record"):
        recorded.answer(case, asked)
