import struct
from pathlib import Path

import numpy as np
import pytest

from recipe.base.errors import DataError
from recipe.compat.rasr.settings import Settings, command_line
from recipe.returnn.data.options import parse_dataset
from tests.data import samples
from tests.data.samples import TEXTS, read_all, write_cache, write_folder

FEATURES, STATES = samples.hybrid_corpus()
ENTRIES = {tag: samples.feature_entry(frames) for tag, frames in FEATURES.items()}
ALIGNMENTS = {tag: samples.alignment_entry(states) for tag, states in STATES.items()}
LABELS = {tag: [3 * allophone + state for allophone, state in states] for tag, states in STATES.items()}
ARGUMENTS = ["--*.corpus.file=corpus.xml", "--*.feature-cache-path=features"]

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def cache_dataset(**data):
    return {"class": "SprintCacheDataset", "data": data}


def with_alignments(entries, **labeling):
    classes = {"filename": write_cache("alignments", entries), "allophone_labeling": samples.labeling(".") | labeling}
    return cache_dataset(data={"filename": write_cache("features", ENTRIES)}, classes=classes)


def extern(arguments, **options):
    segments = "".join(f'<segment name="{n}" start="0" end="1"><orth> {TEXTS[n]}\n</orth></segment>' for n in range(6))
    Path("corpus.xml").write_text(f'<corpus name="corpus"><recording name="rec">{segments}</recording></corpus>')
    write_cache("features", dict(reversed(ENTRIES.items())))
    write_cache("alignments", ALIGNMENTS)
    return {"class": "ExternSprintDataset", "sprintTrainerExecPath": "absent", "sprintConfigStr": arguments, **options}


def flow(nodes, **outputs):
    links = (f'<out name="{name}"/><link from="{source}" to="network:{name}"/>' for name, source in outputs.items())
    return f"<network>{nodes}{''.join(links)}</network>"


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("table", [False, True])
def test_features(packed, table):
    entries = {"nothing": b"", "no frames": samples.feature_entry([]), **ENTRIES}
    read = read_all(cache_dataset(data={"filename": write_cache("cache", entries, packed=packed, table=table)}))
    np.testing.assert_equal(read, FEATURES | dict.fromkeys(["nothing", "no frames"], np.zeros((0, 3))))


def test_a_bundle_of_more_caches_than_may_be_open():
    Path("data").mkdir()
    for number in range(70):
        write_cache(f"data/{number}", {f"tag-{number % 69}": samples.feature_entry([[number]])})
    names = [str(Path("data/0").resolve()), "data/1", *map(str, range(2, 70))]
    Path("data/all.bundle").write_text("\r\n".join(names) + "\r\n\r\n")
    read = read_all(cache_dataset(data={"filename": "data/all.bundle"}))
    assert [frames.item() for frames in read.values()] == [69, *range(1, 69)]


def test_alignments_give_tied_states_or_phonemes():
    np.testing.assert_equal(read_all(with_alignments(ALIGNMENTS), "classes"), LABELS)
    phonemes = read_all(with_alignments(ALIGNMENTS, state_tying_file=None, phoneme_file="phonemes"), "classes")
    np.testing.assert_equal(phonemes, {tag: [2 - number for number, _ in states] for tag, states in STATES.items()})


@pytest.mark.parametrize(
    "entry, message",
    [
        (samples.alignment_entry([(7, 0)]), "has the allophone 7, but allophones lists only 3"),
        (samples.alignment_entry([(1, 4)]), r"has 'a\{#\+b\}@i.4', which is not in tying"),
        (samples.alignment_entry([(1, 0)] * 3)[:-1], "is cut off"),
        (samples.alignment_entry([])[:30] + struct.pack("<I", 2**31 - 1), "has more than the limit"),
        (samples.alignment_entry([])[:30] + struct.pack("<I", 2**31 + 2), "alignments with weights"),
        (samples.alignment_entry([])[:30] + struct.pack("<IbI", 1, 0, 5), "jumps from frame 0 to 5"),
        (samples.feature_entry([[1]]), "doesn't hold an alignment"),
    ],
)
def test_bad_alignments(entry, message):
    with pytest.raises(DataError, match=f"alignments, entry 'corpus/rec/2': {message}"):
        read_all(with_alignments(ALIGNMENTS | {"corpus/rec/2": entry}), "classes")


@pytest.mark.parametrize("count", [0, 1, 11, 13, 2**32 - 1])
def test_a_wrong_count_of_entries_is_refused(count):
    content = bytearray(Path(write_cache("cache", ENTRIES)).read_bytes())
    struct.pack_into("<I", content, int.from_bytes(content[-8:], "little"), count)
    Path("cache").write_bytes(content)
    with pytest.raises(DataError, match="cache: is cut off or damaged"):
        read_all(cache_dataset(data={"filename": "cache"}))


def test_an_entry_is_not_unpacked_beyond_its_size():
    content = Path(write_cache("cache", {"a": samples.feature_entry([[0]]) + bytes(10**6)}, packed=True)).read_bytes()
    Path("cache").write_bytes(content.replace(struct.pack("<I", 10**6 + 42), struct.pack("<I", 42)))
    with pytest.raises(DataError, match="cache, entry 'a': is cut off or damaged"):
        read_all(cache_dataset(data={"filename": "cache"}))


@pytest.mark.parametrize("name, key", [("features", "data"), ("alignments", "classes")])
@pytest.mark.parametrize("packed, table", [(False, True), (True, True), (False, False)])
def test_a_damaged_cache_is_named_or_stays_consistent(name, key, packed, table):
    options, random = with_alignments(ALIGNMENTS), np.random.default_rng(0)
    entries = ENTRIES if key == "data" else ALIGNMENTS
    content = Path(write_cache(name, entries, packed=packed, table=table)).read_bytes()
    for _ in range(150):
        Path(name).write_bytes(samples.damaged(content, random))
        try:
            read = read_all(options, key)
        except DataError as error:
            assert str(error).startswith(("features", "alignments"))
            continue
        # Only packed entries have a checksum. Otherwise `read_all` has checked that the lengths are those planned.
        for tag in read if packed else ():
            np.testing.assert_equal(read[tag], (FEATURES if key == "data" else LABELS)[tag])


@pytest.mark.parametrize(
    "arguments",
    [
        " ".join(ARGUMENTS) + " '--*.log-channel.file=a log' --*.window-size 1",
        [ARGUMENTS[0], lambda: ARGUMENTS[1], lambda: "", "--*.corpus.segments.file="],
        lambda: ["$BOTH"],
    ],
)
def test_extern_sprint_dataset(arguments, monkeypatch):
    monkeypatch.setenv("BOTH", " ".join(ARGUMENTS))
    options = extern(arguments, input_stddev=2.0, bpe=samples.bpe("."), orth_vocab=samples.CHARACTERS)
    np.testing.assert_equal(read_all(options), {tag: frames / 2 for tag, frames in FEATURES.items()})
    assert [samples.PIECES[index] for index in read_all(options, "bpe")["corpus/rec/1"]] == ["NEW@@", "EST"]
    assert [len(labels) for labels in read_all(options, "orth_classes").values()] == list(map(len, TEXTS[:6]))


def test_config_files_and_flow_networks():
    labeling = samples.labeling(".")
    files = {
        "config/main.config": """
            include shared/corpus.config
            [*.model-combination.acoustic-model]
            state-tying.type = lookup   # dumped from a CART
            state-tying.file = $(TYING)
            allophones.add-from-file = "allophones"
            [*.feature-extraction]
            file = both.flow
            *.base.file = cache.flow
            *.base.cache.path = `cf $(feature-cache-path)`
        """,
        "config/shared/corpus.config": "[neural-network-trainer.corpus]\nsegments.file = list\ngemenize-transcriptions",
        "config/both.flow": flow(
            '<node name="base" filter="$(file)"/><node name="states" filter="generic-cache" path="alignments"/>',
            features="base",
            alignments="states",
        ),
        "config/cache.flow": flow('<node name="cache" filter="generic-cache"/>', out="cache"),
        "list": "# a comment\n4\ncorpus/rec/1\n",
    }
    write_folder(".", files)
    options = extern([*ARGUMENTS, "--config=config/main.config", f"--*.TYING={labeling['state_tying_file']}"])
    tags = ["corpus/rec/1", "corpus/rec/4"]
    np.testing.assert_equal(read_all(options), {tag: FEATURES[tag] for tag in tags})
    np.testing.assert_equal(read_all(options, "classes"), {tag: LABELS[tag] for tag in tags})
    assert [text.tobytes() for text in read_all(options, "orth").values()] == [b"newest", b"new"]


def test_rasrs_order_and_partitions_also_under_a_meta_dataset():
    order = ["--*.corpus.segment-order-shuffle=true", "--*.segment-order-sort-by-time-length=true"]
    inner = extern(ARGUMENTS + order, partitionEpoch=2)
    joined = {"class": "MetaDataset", "datasets": {"a": inner}, "data_map": {"data": ("a", "data")}}
    for options in map(parse_dataset, [inner, joined | {"seq_order_control_dataset": "a"}]):
        with options.open() as dataset:
            orders = [dataset.epoch_order(options.ordering("random"), epoch=epoch) for epoch in (1, 2)]
            assert [dataset.sort_lengths[order].tolist() for order in orders] == [[4, 6, 8], [5, 7, 9]]


def test_all_that_needs_rasr_is_named_at_once():
    nodes = '<node name="gt" filter="signal-gammatone"/><node name="states" filter="generic-cache" path="alignments"/>'
    Path("a.flow").write_text(flow(nodes, features="gt", alignments="states"))
    arguments = "feature-extraction.file=a.flow window-size=9 state-tying.type=cart speed=2 corpus.file=`touch ran`"
    arguments = f"class-labels.disregard-classes=3 {arguments}"
    with pytest.raises(DataError, match="runs without RASR") as error:
        read_all(extern([f"--*.{argument}" for argument in arguments.split(" ", 5)]))
    for name in ["(signal-gammatone) in a.flow", "window-size = 9", "type = cart", "--*.speed", "`touch ran`"]:
        assert name in str(error.value)
    assert "disregard-classes = 3" in str(error.value)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "arguments, content, message",
    [
        (ARGUMENTS[:1], "", "names no feature cache"),
        (ARGUMENTS[1:], "", "names no Bliss corpus"),
        ([*ARGUMENTS, "--*.feature-cache-path=alignments"], "", "alignments, entry .* doesn't hold features"),
        ([*ARGUMENTS, "--*.feature-cache-path=file"], "features\n", "file: is not a RASR cache"),
        ([*ARGUMENTS, "--*.corpus.segments.file=file"], "other", "file: names none of the sequences"),
        ([*ARGUMENTS, "--*.feature-extraction.file=file"], "<network>", "file: is not a flow network"),
        (
            [*ARGUMENTS, "--*.feature-extraction.file=./file"],
            flow('<node name="a" filter="./file"/>', features="a"),
            "nested over the limit",
        ),
        ("--config=file", "\ninclude file", "file, line 2: includes go in a circle"),
        ("--config=file", "include other", "file, line 1: there is no file 'other'"),
        ("--config=file", "[*\na = 1", "file, line 1: expected NAME = VALUE"),
        ("--config=file", "corpus.file = $(a)\na = $(a)$(a)", "refers to itself"),
        ("corpus.xml", "", "expected --NAME=VALUE"),
    ],
)
def test_mistakes_are_named(arguments, content, message):
    Path("file").write_text(content)
    with pytest.raises(DataError, match=message):
        read_all(extern(arguments))


def test_segments_that_the_cache_lacks():
    options = extern(ARGUMENTS)
    write_cache("features", {"other/rec/0": ENTRIES["corpus/rec/0"]})
    with pytest.raises(
        DataError, match=r"features: lacks 6 of the 6 .* 'corpus/rec/0'. It has ones like 'other/rec/0'"
    ):
        read_all(options)


def test_the_most_specific_setting_counts_and_then_the_command_line():
    Path("file").write_text("x = any\nb.x = inner\n[neural-network-trainer]\nb.y = exact\n*.z = file")
    settings = Settings(command_line("--config=file --*.y=wild --*.z=argument"))
    found = [settings.get(name) for name in ("a.x", "a.b.x", "b.y", "a.b.y", "z", "x.a")]
    assert found == ["any", "inner", "exact", "wild", "argument", ""]


def test_any_config_text_is_read_or_refused():
    random = np.random.default_rng(0)
    parts = [*"ab.*=[]#\n\n '`", "$(a)", "$(", "include ", "file", "a = "]
    for _ in range(500):
        Path("file").write_text("".join(random.choice(parts, random.integers(1, 12))))
        try:
            assert "`" not in Settings(["--config=file"]).get("a")
        except DataError as error:
            assert str(error).startswith(("file, line", "RASR's setting"))
