import math
import unicodedata
from pathlib import Path

import pytest

from passerby import BadInputError
from passerby.services.anonymization.correction_table import read_corrections
from passerby.services.anonymization.corrections import Correction

NFD_NAME = unicodedata.normalize("NFD", "day 1/café.mp4")
HEADER = "file,action,x1,y1,x2,y2"
ROW = "gate.mp4,clear,10,20,30,40"


def parse_text(directory, text):
    (directory / "fixes.csv").write_text(text, "utf-8")
    return read_corrections(directory / "fixes.csv", Path("/footage"), {"gate.mp4", NFD_NAME})


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER},start,end\n{ROW},12.5,90",
        f"{HEADER},start (s),end (s)\n{ROW},12.5,90",
        f"{HEADER},From,To,Comment\n{ROW},0:12.5,00:01:30,a statue",
        f"{HEADER},start_ms,end [ms]\n{ROW},12500,90000",
        f"{HEADER},Start time (mm:ss),End time (min)\n{ROW},00:12.5,1.5",
        f",{HEADER},start,end,\n0,{ROW},12.5 s,90s,",
        "sep=;\r\nfile;action;x;y;w;h;start;end\r\n# statue\r\n.\\gate.mp4;Clear;10px;20;20;20;12,5;90\r\n",
    ],
)
def test_an_interval_reads_the_same_however_it_was_written(tmp_path, text):
    assert parse_text(tmp_path, text) == {"gate.mp4": [Correction(False, (10, 20, 30, 40), 12.5, 90)]}


@pytest.mark.parametrize(
    "text", [f"{HEADER}\n{ROW}", f"{HEADER},start,end\n{ROW},,", f"{HEADER},start,end\n{ROW}"]
)
def test_a_row_without_times_applies_throughout(tmp_path, text):
    assert parse_text(tmp_path, text) == {"gate.mp4": [Correction(False, (10, 20, 30, 40), 0, math.inf)]}


@pytest.mark.parametrize("name", ["day 1\\caf\u00e9.mp4", "/footage/day 1/caf\u00e9.mp4", NFD_NAME])
def test_a_name_matches_in_any_spelling(tmp_path, name):
    assert list(parse_text(tmp_path, f"{HEADER}\n{name},add,10,20,30,40")) == [NFD_NAME]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{HEADER},von,bis\n{ROW},1,2", "column 7, 'von', is unknown"),
        (f"{HEADER},,end\n{ROW},1,2", "column 7, '', is unknown"),
        (f"{HEADER},start,from\n{ROW},1,2", "column 8, 'from', is unknown or redundant"),
        (f"{HEADER},start (s),start (ms)\n{ROW},1,2", "columns 7 and 8"),
        (f"{HEADER},start_frame,end_frame\n{ROW},1,2", "'start_frame' has an unsupported unit: give seconds"),
        (f"{HEADER}\n{ROW},12.5,30", "line 2, data row 1: the row has more cells"),
        (f"{HEADER},start,end\n{ROW},,\n{ROW},12,50,", "line 3, data row 2: the row has more cells"),
        (f"{HEADER},start,end\ngate.mp4,clear,10,2,30,12.5,30", "lacks 'end'"),
        (f"{HEADER}\ngate.mp4,add,0.1,0.2,0.5,1", "fractions of the image"),
        (f"{HEADER}\ngate.mp4,add,30,20,10,40", "negative width or height"),
        (f'{HEADER}\ngate.mp4,add,"1,200",20,1300,40', "x1='1,200' is ambiguous"),
        (f"{HEADER},from,to\n{ROW},30,12", "to='12' must be >= from='30'"),
        (f"{HEADER},start,end\n{ROW},-1,12", "start='-1' must be >= 0"),
        (f"{HEADER},start,end\n{ROW},00:00:12:05,", "start='00:00:12:05' is not a time"),
        (f"{HEADER}\ngate.mp4,blur,10,20,30,40", "action='blur' must be 'add' or 'clear'"),
        (f"{HEADER}\nGate.MP4,add,10,20,30,40", "no file Gate.MP4: give a path relative to /footage"),
        ("file,action\ngate.mp4,add", "has no box"),
    ],
)
def test_a_file_that_could_be_misread_is_refused_with_the_cause(tmp_path, text, cause):
    with pytest.raises(BadInputError, match=r"fixes\.csv") as error:
        parse_text(tmp_path, text)
    assert cause in str(error.value)
