import json

import numpy as np
import pytest
from PIL import Image

from passerby import BadInputError
from passerby.sample import write_video
from passerby.shared.datasets.crops import load_crops
from passerby.shared.datasets.objects import read_objects
from passerby.shared.datasets.people import read_people
from passerby.shared.datasets.vectors import read_vectors
from passerby.shared.media.files import RootValidator
from scenes import CAT, save_image
from synthetic_datasets import draw_figure, write_figures


def list_labels(dataset):
    return [(sample.identity, sample.camera, sample.role) for sample in dataset.samples]


def load_all_crops(dataset):
    return load_crops(dataset, dataset.samples, lambda _: None)


@pytest.mark.parametrize("name", ["{}_c2s1_000_00.jpg", "{}_c2_17.png"])
def test_market_and_cuhk03_have_roles_cameras_junk_and_distractors(tmp_path, name):
    directories = {
        "bounding_box_train": ["0002"],
        "query": ["0001"],
        "bounding_box_test": ["-1", "0000", "0001"],
        "gt_bbox": ["0001"],
    }
    for directory, people in directories.items():
        for person in people:
            save_image(tmp_path / "wrapper" / directory / name.format(person), CAT)
    assert list_labels(read_people(tmp_path)) == [
        ("", "2", "gallery"),
        ("1", "2", "gallery"),
        ("2", "2", "train"),
        ("1", "2", "query"),
    ]
    assert list_labels(read_people(tmp_path / "wrapper/query")) == [("1", "2", "")]


def test_a_directory_per_person_may_be_nested_and_hold_a_directory_per_camera(tmp_path):
    for name in (
        "all/Zoë/gate/a.jpg",
        "all/Zoë/yard/a.JPG",
        "all/bo/a.png",
        "all/stray.jpg",
        "all/bo/._a.png",
    ):
        save_image(tmp_path / name, CAT)
    dataset = read_people(tmp_path)
    assert list_labels(dataset) == [("Zoë", "gate", ""), ("Zoë", "yard", ""), ("bo", "", "")]
    assert [problem.name for problem in dataset.problems] == ["all/stray.jpg"]
    assert len(read_people(tmp_path, labelled=False).unlabelled) == 4


@pytest.mark.parametrize(
    "text",
    [
        "file,identity,camera,site\np/a.png,7,1,north\np/b.png,7,2,south\n",
        "\ufeffFile Name;Person ID;Camera;Site\r\np\\a.png;007;1;north\r\n;;;\r\n p\\b.png ;7.0;02;south\r\n",
        'Our labels\t\t\n\nsite\tcam\tID\tpath\nnorth\t1\t7\t"p/a.png"\nsouth\t2\t7\tp/b.png',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "labels.csv").write_bytes(text.encode())
    for path in (tmp_path, tmp_path / "labels.csv"):
        rows = [
            (sample.path, sample.identity, sample.camera, sample.groups)
            for sample in read_people(path).samples
        ]
        assert rows == [
            (tmp_path / "p/a.png", "7", "1", (("site", "north"),)),
            (tmp_path / "p/b.png", "7", "2", (("site", "south"),)),
        ]


@pytest.mark.parametrize(
    "rest",
    [
        "x1,y1,x2,y2\n0,a.png,7,1,2,11,22",
        "x,y,w,h\n0,a.png,7,1,2,10,20",
        "left,top,width,height\n0,a.png,7,1,2,10,20",
    ],
)
def test_boxes_may_be_corners_or_sizes_and_a_rows_number_is_no_identity(tmp_path, rest):
    (tmp_path / "l.csv").write_text(f"id,file,person_id,{rest}")
    assert [(sample.identity, sample.box) for sample in read_people(tmp_path / "l.csv").samples] == [
        ("7", (1, 2, 11, 22))
    ]


def test_rows_that_cannot_be_used_are_named_and_the_rest_are_read(tmp_path):
    save_image(tmp_path / "inside/a.png", CAT)
    save_image(tmp_path / "outside.png", CAT)
    (tmp_path / "inside/broken.png").write_bytes(b"not an image")
    rows = [
        "a.png,1,10,10,50,90",
        "gone.png,1",
        "broken.png,1",
        "a.png,",
        "a.png,1,5,5,2,x",
        "a.png,1,900,0,950,50",
        "../outside.png,1",
    ]
    (table := tmp_path / "inside/labels.csv").write_text("\n".join(["file,id,x1,y1,x2,y2", *rows]))
    dataset = read_people(table, RootValidator([tmp_path / "inside"], tmp_path / "none"))
    assert np.array_equal(*load_all_crops(dataset).images, CAT[10:90, 10:50])
    causes = " ".join(problem.cause for problem in dataset.problems)
    assert len(dataset.problems) == 6
    assert all(
        fragment in causes
        for fragment in (
            "no such file",
            "no identity",
            "y2='x' is not a number",
            "outside the image",
            "may read",
        )
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"a,b\n1,2", "no header line"),
        ("file,id".encode("utf-16"), "not UTF-8"),
        (b"file,id\n", "no rows"),
        (b"file,id\na.png,1\na.png,2", "no boxes"),
    ],
)
def test_a_table_that_cannot_be_read_is_refused_with_the_cause(tmp_path, content, cause):
    (tmp_path / "labels.csv").write_bytes(content)
    with pytest.raises(BadInputError, match=cause):
        read_people(tmp_path / "labels.csv")


def test_mot_boxes_are_cropped_from_the_right_frames_of_a_video_or_a_directory(tmp_path):
    frames = [np.full((64, 64, 3), 40 * number, np.uint8) for number in range(4)]
    (tmp_path / "film").mkdir()
    write_video(tmp_path / "film/a.mp4", frames)
    for number, frame in enumerate(frames, 1):
        save_image(tmp_path / f"stills/img1/{number:06}.png", frame)
    (tmp_path / "stills/gt").mkdir()
    for label_file in (tmp_path / "film/gt.txt", tmp_path / "stills/gt/gt.txt"):
        label_file.write_text(
            "3,1,4,4,10,20,1,1,1\n1,1,4,4,10,20,1,1,1\n2,1,4,4,10,20,0,1,1\n2,5,4,4,9,9,1,3,1\nnonsense\n9,1,4,4,9,9,1,1,1\n"
        )
        dataset = read_people(label_file)
        assert [image.mean() for image in load_all_crops(dataset).images] == pytest.approx([0, 80], abs=3)
        assert len(dataset.problems) == 2


def test_penn_fudans_masks_give_boxes(tmp_path):
    save_image(tmp_path / "PNGImages/a.png", CAT)
    mask = np.zeros(CAT.shape[:2], np.uint8)
    mask[10:50, 20:40], mask[5:100, 100:120] = 1, 2
    save_image(tmp_path / "PedMasks/a_mask.png", mask)
    assert [sample.box for sample in read_people(tmp_path).samples] == [(20, 10, 40, 50), (100, 5, 120, 100)]


def test_youtube_vis_annotations_give_instances_and_say_which_are_people(tmp_path):
    names = [f"v/{n}.jpg" for n in range(3)]
    for name in names:
        save_image(tmp_path / "JPEGImages" / name, CAT)
    annotations = [
        {"video_id": 4, "category_id": kind, "bboxes": [[1, 2, 30, 40], None, [5, 5, 20, 20]]}
        for kind in (1, 26)
    ]
    categories = [{"id": 1, "name": "cat"}, {"id": 26, "name": "person"}]
    (file := tmp_path / "instances.json").write_text(
        json.dumps(
            {"videos": [{"id": 4, "file_names": names}], "annotations": annotations, "categories": categories}
        )
    )
    rows = [
        (sample.identity, sample.path.name, sample.box, sample.is_person)
        for sample in read_objects(file).samples
    ]
    assert rows[0] == ("0", "0.jpg", (1, 2, 31, 42), False)
    assert rows[-1] == ("1", "2.jpg", (5, 5, 25, 25), True)
    file.write_text("[]")
    with pytest.raises(BadInputError, match="YouTube-VIS"):
        read_objects(file)


def test_davis_gives_an_instance_for_each_label_in_a_sequence(tmp_path):
    mask = np.full((128, 64), 255, np.uint8)
    mask[:20, :10], mask[50:, 30:] = 1, 2
    for number in range(2):
        save_image(tmp_path / f"JPEGImages/480p/walk/{number}.jpg", draw_figure(1, number))
        (file := tmp_path / f"Annotations/480p/walk/{number}.png").parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(mask).convert("P").save(file)
    assert [(sample.identity, sample.box) for sample in read_objects(tmp_path).samples] == [
        ("walk 1", (0, 0, 10, 20)),
        ("walk 2", (30, 50, 64, 128)),
    ] * 2


def test_one_object_is_too_few(tmp_path):
    with pytest.raises(BadInputError, match="too few instances"):
        read_objects(write_figures(tmp_path, 1, 2))


def test_markets_junk_among_vectors_is_left_out_without_counting_as_a_problem(tmp_path):
    identities = ["-1"] * 9 + ["0000"] * 9 + ["0001", "0002", "0003", "0004"]
    names = [f"{identity}_c1s1_{row:06}_00.jpg" for row, identity in enumerate(identities)]
    np.savez(tmp_path / "a.npz", vectors=np.ones((len(identities), 4)), identities=identities, files=names)
    samples, vectors, problems = read_vectors(tmp_path / "a.npz", None, lambda path: "")
    assert [sample.identity for sample in samples] == [""] * 9 + ["1", "2", "3", "4"]
    assert (len(vectors), problems) == (13, [])
