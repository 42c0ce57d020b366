import unicodedata

import numpy as np
import pytest

from passerby import BadInputError
from passerby.services.scene_graph.graph_files import read_graphs
from passerby.shared.datasets import crops
from passerby.shared.datasets.numbers import parse_number, parse_seconds
from passerby.shared.datasets.objects import read_objects
from passerby.shared.datasets.people import read_people
from scenes import CAT, save_image

HEADER = "file,identity,x1,y1,x2,y2\n"


def read_labels(directory, text):
    (directory / "labels.csv").write_text(text, "utf-8")
    return read_people(directory / "labels.csv")


def read_ground_truth(directory, text):
    save_image(directory / "1.png", CAT)
    (directory / "gt.txt").write_text(text, "utf-8")
    return read_people(directory)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("12,5", 12.5),
        ("0,125", 0.125),
        ("1200,500", 1200.5),
        ("1,200.5", 1200.5),
        ("1.200,5", 1200.5),
        ("1\u202f200", 1200),
        ("1'200.5", 1200.5),
        ("1.200.000", 1_200_000),
        ("\u22123", -3),
        ("1,2E+03", 1200),
    ],
)
def test_an_unambiguous_number_is_parsed_in_any_locale(text, expected):
    assert parse_number(text) == expected


@pytest.mark.parametrize(
    "text", ["1,200", "1.200", "", "nan", "inf", "1e999", "1_000", "12 5", "1,20,0", "50%"]
)
def test_an_ambiguous_or_invalid_number_is_refused(text):
    with pytest.raises(ValueError, match=r"ambiguous|not a number|too large"):
        parse_number(text)


@pytest.mark.parametrize(
    ("text", "unit", "expected"),
    [("0:12.5", "", 12.5), ("01:02:03,250", "", 3723.25), ("1500", "ms", 1.5), ("1500 ms", "s", 1.5)],
)
def test_a_time_is_converted_to_seconds(text, unit, expected):
    assert parse_seconds(text, column_unit=unit) == expected


@pytest.mark.parametrize(
    ("text", "expected_x1"),
    [
        (HEADER + 'a.png,1,"1,200",0,1300,40.5', 1200),
        (HEADER + "a.png,1,1.200,0,1300,40", 1.2),
        ("file;identity;x1;y1;x2;y2\na.png;1;1.200;0;1300;40,5", 1200),
        ("file;identity;x1;y1;x2;y2\na.png;1;1,200;0;1300;40,5", 1.2),
        ("file\tid\tx1\ty1\tx2\ty2\na.png\t1\t12.125\t0\t130.250\t40", 12.125),
        ("sep=;\nfile;id;x (px);y [px];w_px;h in pixels\na.png;1;12;0;5;5", 12),
        ("file,id,width,height,x,y,w,h\na.png,1,0,0,12,0,5,5", 12),
    ],
)
def test_the_other_cells_of_a_table_settle_its_number_format(tmp_path, text, expected_x1):
    (sample,) = read_labels(tmp_path, text).samples
    assert sample.box[0] == expected_x1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEADER + 'a.png,1,"1,200",0,1300,40', "x1='1,200' is ambiguous: write 1200"),
        ("file;identity;x1;y1;x2;y2\na.png;1;1.200;0;1300;40", "x1='1.200' is ambiguous"),
        ("file;identity\na.png;1.000", "identity='1.000' is ambiguous"),
        (HEADER + "a.png,1,1,200,0,1300,40", "more cells than the header's 6 columns, such as '40'"),
        (HEADER + "a.png,1,0.1,0.2,0.5,0.9", "fractions of the image"),
        (HEADER + "a.png,1,10,20,30", "y2='' is not a number"),
        (HEADER + "a.mp4,1,10,20,30,40", "needs the column frame"),
        ("file,id,frame\na.mp4,1,-1", "frame='-1' must be an integer >= 0"),
    ],
)
def test_an_unreadable_row_is_left_out_with_its_line_and_value(tmp_path, text, cause):
    dataset = read_labels(tmp_path, text)
    (problem,) = dataset.problems
    assert dataset.samples == []
    assert "labels.csv, line 2" in problem.cause
    assert cause in problem.cause


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,id,ID\na.png,1,2", "columns 2 and 3 are both 'ID'"),
        ("file,id,x1,y1,x2\na.png,1,1,2,3", "do not define a box"),
        ("file,id,x0,y0,x1,y1,w,h\na.png,1,1,2,3,4,5,6", "do not define a box"),
        ("file,id,x_center,y_center,w,h\na.png,1,10,20,3,4", "do not define a box"),
        ("file,id,x1 (%),y1 (%),x2 (%),y2 (%)\na.png,1,10,20,30,40", "must be in pixels"),
        ("file,id,frame (s)\na.mp4,1,10", "frame indices from 0"),
        ('file,id,site\na.png,1,"north\nb.png,2,south', "line 2: a quoted value is not closed"),
    ],
)
def test_a_table_with_unreadable_columns_is_refused(tmp_path, text, cause):
    with pytest.raises(BadInputError, match=cause):
        read_labels(tmp_path, text)


def test_garment_columns_are_groups_and_grouped_identities_are_integers(tmp_path):
    dataset = read_labels(tmp_path, 'file,id,top,bottom\na.png,"1,200",red,blue\nb.png,1200,red,blue')
    assert [sample.identity for sample in dataset.samples] == ["1200", "1200"]
    assert [value for _, value in dataset.samples[0].groups] == ["red", "blue"]


def test_a_label_finds_its_file_in_the_other_unicode_form(tmp_path):
    path = save_image(tmp_path / unicodedata.normalize("NFD", "Zoë/a.png"), CAT)
    (sample,) = read_labels(tmp_path, unicodedata.normalize("NFC", "file,id\nZoë\\a.png,1")).samples
    assert sample.path.samefile(path)


@pytest.mark.parametrize(
    "text",
    [
        "1,7,4.5,4,10,20,1,-1,-1,-1\n",
        "\ufeffsep=;\r\n1;7;4,5;4;10;20;1;1;1;\r\n",
        "1\t7\t4,5\t4\t10\t20\n",
        "1  7  4.5 4 10 20\n",
        '"1","7","4.5","4","10","20"\n',
        "frame,id,bb_left,bb_top,bb_width,bb_height,conf,x,y,z\n1,7,4.5,4,10,20,1,-1,-1,-1\n",
        "frame,id,left,top,width,height,flag,x,y,z\n1,7,4.5,4,10,20,1,-1,-1,-1\n",
        "id,frame,x1,y1,x2,y2\n7,1,4.5,4,14.5,24\n",
    ],
)
def test_ground_truth_reads_the_same_however_it_was_saved(tmp_path, text):
    dataset = read_ground_truth(tmp_path, text)
    assert [(sample.identity, sample.box) for sample in dataset.samples] == [(". 7", (4.5, 4, 14.5, 24))]
    assert dataset.problems == []


def test_a_ground_truth_row_with_a_split_number_is_left_out(tmp_path):
    dataset = read_ground_truth(tmp_path, "1,7,4,4,10,20,1,1,1\n1,8,1,200,4,10,20,1,1,1\n")
    assert [sample.identity for sample in dataset.samples] == [". 7"]
    assert "10 cells instead of 9" in dataset.box_errors[tmp_path / "1.png"]


def test_a_graph_that_is_not_quoted_is_refused(tmp_path):
    (tmp_path / "graphs.csv").write_text("file,id,graph\na.png,1,{nodes: [], edges: []}")
    with pytest.raises(BadInputError, match="line 2, data row 1: the row has more cells"):
        read_graphs(tmp_path / "graphs.csv")


def test_an_unexpected_decoder_error_leaves_out_only_its_file(tmp_path, monkeypatch):
    open_media = crops.open_media

    def open_or_fail(path):
        if path.name == "bad.png":
            raise TypeError("mistyped tag")
        return open_media(path)

    monkeypatch.setattr(crops, "open_media", open_or_fail)
    save_image(tmp_path / "bad.png", CAT)
    save_image(tmp_path / "good.png", CAT)
    dataset = read_labels(tmp_path, "file,id\nbad.png,1\ngood.png,2")
    result = crops.load_crops(dataset, dataset.samples, lambda fraction: None)
    assert [sample.identity for sample in result.samples] == ["2"]
    assert dataset.problems == [("bad.png", "TypeError: mistyped tag")]


def test_an_empty_mask_archive_leaves_out_only_its_video(tmp_path):
    for name in ("bad.mp4", "bad.masks.npz", "good.mp4"):
        (tmp_path / name).touch()
    np.savez(tmp_path / "good.masks.npz", masks=np.ones((1, 8, 8), bool))
    dataset = read_objects(tmp_path)
    assert [sample.identity for sample in dataset.samples] == ["good.mp4"]
    assert [problem.name for problem in dataset.problems] == ["bad.masks.npz"]
