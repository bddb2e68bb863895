from io import BytesIO
from zipfile import ZipFile

import numpy as np
import openpyxl
import pytest

from sfdi_dist import SfdiError
from sfdi_dist.errors import UsageError
from sfdi_dist.service.access import ForbiddenError, Roots
from sfdi_dist.study.loading import load_study
from sfdi_dist.study.spectral_tables import read_phantom
from tests.helpers import SHARED, needs_shared


def phantom(tmp_path, text):
    (tmp_path / "p.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_phantom(str(tmp_path / "p.csv"), (650,))


@pytest.mark.parametrize(
    "text",
    [
        "wavelength,mua,musp\n600,0.01,1.5\n700,0.03,1\n",
        "\ufeffWavelength,MUA,MusP,,\r\n\r\n700,0.03,1,,\r\n,,,,\r\n600,0.01,1.5,,\r\n",
        "sep=;\nwavelength;mua;musp\n600;0,01;1,5\n700;3,0E-02;1\n",
        'Phantom 3, measured in May\n\n"wavelength","mua","musp"\n600,"0,01","1,5"\n700,"0,03",1\n',
        "λ (nm)\tµa (cm⁻¹)\tμs′ (cm⁻¹)\n600\t0.1\t15\n700\t0.3\t10\n",
        "musp [1/cm], wavelength_um, mu_a (mm^-1), notes\n15, 0.6, 0.01, old\n10, 0.7, 0.03,\n",
        "wavelength,mua,musp\nnm,1/cm,1/cm\n600,0.1,15\n700,0.3,10\n",
        "# wavelength (nm)  mua (1/mm)  mus' (1/mm)\n600   0.01\t1.5\n700 0.03 1\n",
        "600 0.01 1.5\r700 0.03 1\r",
        "600;0,01;1,5\n700;0,03;1\n",
    ],
)
def test_phantom_tables_as_people_save_them(tmp_path, text):
    assert {name: values.item() for name, values in phantom(tmp_path, text).items()} == pytest.approx(
        {"mua": 0.02, "musp": 1.25}
    )


@needs_shared
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("tabs_no_header", [0.03495, 1.4804, 1.43]),
        ("mixed_tabs_and_spaces", [0.02479, 2.0276, 1.43]),
        ("spaced_header_tabbed_rows", [0.00856, 1.0440, 1.43]),
        ("three_columns", [0.00279, 1.1688]),
    ],
)
def test_real_labs_tables(name, expected):
    found = read_phantom(str(SHARED / "phantom_tables" / f"{name}.txt"), (659,))
    np.testing.assert_allclose(np.ravel(list(found.values())), expected, atol=6e-6, rtol=5e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("wavelength,mua,musp\n660,0.01,1\n700,0.01,1\n", "never extrapolated"),
        ("wavelength,mua,musp\n600,0.1,15\n700,0.3,10\n", "may be in cm⁻¹"),
        ("In 1/cm\nwavelength,mua,musp\n600,0.1,5\n700,0.3,4\n", "may be in cm⁻¹"),
        ("wavelength,mua (1/inch),musp\n600,0.1,1\n700,0.3,1\n", "unknown unit"),
        ("wavelength,mua,musp\n600,0,01,1,5\n700,0,03,1\n", "line 2: more cells"),
        ("wavelength,mua,musp\n600,n/a,1\n700,0.03,1\n", "line 2: mua is 'n/a'"),
        ("wavelength,mua,musp\n650,0.01,1\n650,0.03,1\n", "two different rows"),
        ("wavelength,mua,mus\n650,0.01,1\n", "Did you mean 'musp'"),
        ("wavelength,mua,musp\n", "no rows"),
        ("wavelength,µa,musp\n650,0.01,1\n".encode("cp1252"), "not UTF-8"),
    ],
)
def test_ambiguous_phantom_tables_are_refused(tmp_path, text, message):
    with pytest.raises(SfdiError, match=rf"p\.csv.*{message}"):
        phantom(tmp_path, text)


def described(study):
    return [(s.sample, s.patient, s.images.split("]/")[1], s.exposure_ms) for s in study.samples]


EXPECTED = [("007", "Müller 03", "day/a.tif", (12.5,)), ("NA", "1e3", "b.tif", (10, 20))]


@pytest.mark.parametrize(
    "text",
    [
        "sample,patient,images,exposure_ms\n007,Müller 03,day/a.tif,12.5\nNA,1e3,b.tif,10 20\n",
        "\ufeffMy cohort;;;;\r\n;;;;\r\nSample ID;Patient;Notes;Images;Exposure (s)\r\n"
        '007; Müller 03 ;"a; b";day\\a.tif;0.0125\r\n;;;;\r\nNA;1e3;;b.tif;0,01 0,02\r\n',
        "SAMPLE\tPATIENT\tIMAGES\tEXPOSURE_MS\n007\tMüller 03\tday/a.tif\t12.5\nNA\t1e3\tb.tif\t[10, 20]\n",
    ],
)
def test_sample_tables_as_people_save_them(lab, text):
    (lab.folder / "samples.csv").write_bytes(text.encode())
    assert described(load_study(lab.study(reference={"exposure_ms": 1}, samples="samples.csv"))) == EXPECTED


def test_an_exposure_that_may_have_a_thousands_separator_is_refused(lab):
    (lab.folder / "samples.csv").write_text('sample,images,exposure_ms\na,a.tif,"1,200"\n')
    with pytest.raises(UsageError, match="line 2: exposure_ms is '1,200'"):
        load_study(lab.study(reference={"exposure_ms": 1}, samples="samples.csv"))


def test_excel_workbooks(lab):
    for name, rows in {
        "samples": [
            ["Cohort"],
            [],
            ["Sample", "Patient", "Images", "Exposure (ms)"],
            [7, "Müller 03", "day/a.tif", 12.5],
            ["NA", "1e3", "b.tif", "10;20"],
        ],
        "phantom": [
            ["Wavelength (nm)", "mua (1/cm)", "musp (1/cm)", "gamma"],
            [550, 0.2, 16.364, 1.6],
            [700, 0.2, 12.857, 1.6],
        ],
    }.items():
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.active["A4"].number_format = "000"
        book.save(lab.folder / f"{name}.xlsx")
    assert described(load_study(lab.study(reference={"exposure_ms": 1}, samples="samples.xlsx"))) == EXPECTED
    lab.assert_clean(reference={"properties": "phantom.xlsx"}, rtol=1e-6)


def test_a_damaged_workbook_is_named(lab):
    openpyxl.Workbook().save(whole := BytesIO())
    with ZipFile(whole) as source, ZipFile(lab.folder / "samples.xlsx", "w") as damaged:
        for name in source.namelist():
            damaged.writestr(name, source.read(name)[: -20 if "sheet1" in name else None])
    with pytest.raises(UsageError, match=r"samples\.xlsx is not an Excel workbook"):
        load_study(lab.study(samples="samples.xlsx"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('sample,images,notes\na,scan.tif,"bloody\nb,scan.tif,\n', r"samples\.csv, line 2: a quotation mark"),
        ("sample,images\n", r"samples\.csv lists no samples"),
        ("sample,images,lables\na,scan.tif,l.png\n", r"samples\.csv, line 1.*Did you mean 'labels'"),
    ],
    ids=["an open quote", "no rows", "a misspelt column"],
)
def test_a_faulty_sample_table_is_refused_with_the_cause(lab, text, message):
    (lab.folder / "samples.csv").write_text(text)
    with pytest.raises(UsageError, match=message):
        load_study(lab.study(samples="samples.csv"))


def test_a_tables_path_outside_the_roots_is_forbidden(lab):
    (lab.folder / "samples.csv").write_text("sample,images\na,../scan.tif\n")
    with pytest.raises(ForbiddenError):
        load_study(lab.study(samples="samples.csv"), guard=Roots.of([str(lab.folder)]).guard)


def test_a_workbook_with_two_phantoms_is_refused(tmp_path):
    book = openpyxl.Workbook()
    for sheet, mua in ((book.active, 0.01), (book.create_sheet(), 0.02)):
        sheet.append(["wavelength", "mua", "musp"])
        sheet.append([650, mua, 1])
    book.save(tmp_path / "p.xlsx")
    with pytest.raises(SfdiError, match=r"p\.xlsx: several sheets"):
        read_phantom(str(tmp_path / "p.xlsx"), (650,))


@pytest.mark.parametrize("thousands", ["1.500", "1\u00a0500"])
def test_thousands_beside_decimal_commas_are_refused(lab, thousands):
    text = f"sample;images;exposure_ms\na;a.tif;12,5\nb;b.tif;{thousands}\n"
    (lab.folder / "samples.csv").write_text(text, encoding="utf-8")
    with pytest.raises(UsageError, match=r"line 3: .*Leave out the thousands separator"):
        load_study(lab.study(reference={"exposure_ms": 1}, samples="samples.csv"))
