import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.core.errors import BadInputError
from pipeline.core.settings import Screening
from pipeline.read.formats import refusing_damage
from pipeline.read.gome2 import read_granule
from tests.support.files import edited, granules, uniform

FORWARD = 720


@pytest.fixture(scope="module")
def clear(tmp_path_factory):
    folder = tmp_path_factory.mktemp("granule")
    source = granules(folder / "simulated")[0]
    return uniform(source, folder / source.name, 2e15)


@pytest.fixture
def read(clear, tmp_path):
    def read(header=None, screening=None, name=clear.name, **datasets):
        path = edited(clear, tmp_path / name, header, **datasets)
        return read_granule(path, Screening(**(screening or {})))

    return read


def starting(*values):
    def change(stored):
        stored[: len(values)] = list(values)
        return stored

    return change


def test_back_scan_pixels_are_left_out(read):
    granule = read()
    assert (granule.counts["passed"], granule.counts["back scan"]) == (FORWARD, 240)
    assert np.isnan(granule.footprints.no2.reshape(30, 32)[:, 24:]).all()


def test_negative_columns_stay_and_the_fill_value_does_not(read):
    no2 = read(NO2Tropo=starting(-1, -2e15, np.nan, np.inf, 1e30)).footprints.no2
    np.testing.assert_allclose(no2[:6], [np.nan, -2e15, np.nan, np.nan, np.nan, 2e15])


def test_the_fill_value_is_read_from_the_dataset(clear, tmp_path):
    path = edited(clear, tmp_path / "g", NO2Tropo=starting(-999.9))
    with h5py.File(path, "r+") as file:
        file["TOTAL_COLUMNS/NO2Tropo"].attrs["FillValue"] = [-999.9]
    assert read_granule(path, Screening()).counts["no value"] == 1


def test_cloud_fraction_may_be_a_half_but_not_unknown(read):
    passed = np.isfinite(read(CloudFraction=starting(0.5, 0.501, -1, np.nan)).footprints.no2)
    assert passed[:5].tolist() == [True, False, False, False, True]


def test_quality_flags_are_those_of_the_no2_window(read):
    flags = starting([1, 1, 1, 0], [0, 0, 0, 4], [0, 0, 0, 1])
    moved = {
        "MainSpecies": lambda _: np.array(["O3", "SO2", "H2O", "NO2 "], "S"),
        "QualityFlags": flags,
    }
    assert np.isfinite(read(**moved).footprints.no2)[:3].tolist() == [True, False, False]
    lenient = read(screening={"quality_flags_mask": 3}, **moved)
    assert np.isfinite(lenient.footprints.no2)[:3].tolist() == [True, True, False]


def test_the_tropospheric_flag_counts_only_under_a_mask(read):
    flags = {"NO2Tropo_Flag": lambda x: starting(1, 2)(0 * x)}
    assert read(**flags).counts["passed"] == FORWARD
    assert read(screening={"tropo_flag_mask": 2}, **flags).counts["tropospheric flag"] == 1


def test_format_2_errors_are_percentages_of_the_columns_size(read):
    values = {"NO2Tropo": starting(2e15, -1e15), "NO2Tropo_Error": starting(25, 50, -1)}
    sigma = read({"ProductFormatVersion": "2.3"}, **values).footprints.sigma
    np.testing.assert_allclose(sigma[:3], [5e14, 5e14, np.nan])
    assert read(NO2Tropo_Error=starting(4e14)).footprints.sigma[0] == np.float32(4e14)


def test_the_total_column_is_the_corrected_one_with_no_fallback(read):
    total = {"screening": {"quantity": "total"}}
    granule = read(
        {"ProductFormatVersion": "2"},
        VCDCorrected=starting(4e15),
        VCDCorrected_Error=starting(5e14),
        **total,
    )
    np.testing.assert_allclose(
        [granule.footprints.no2[0], granule.footprints.sigma[0]], [4e15, 5e14]
    )
    with pytest.raises(BadInputError, match="no DETAILED_RESULTS/NO2/VCDCorrected"):
        read(VCDCorrected=None, **total)


def test_times_count_from_1950_and_zero_is_missing(read):
    granule = read(Time=starting((0, 0), (18262, 1500)))
    assert granule.counts["no time"] == 1
    assert granule.footprints.time[0] == np.datetime64("2000-01-01T00:00:01.500")


def test_bad_corners_drop_their_pixel_alone(read):
    granule = read(
        LatitudeA=starting(np.nan, 95, -40), LongitudeB=lambda x: starting(*x[:3], -999)(x)
    )
    assert granule.counts["bad corners"] == 4
    assert granule.counts["passed"] == FORWARD - 4


def test_any_number_of_pixels_and_no_unconfirmed_dataset(clear, read):
    names = []
    with h5py.File(clear) as file:
        file.visititems(lambda name, x: names.append(name) if getattr(x, "size", 0) > 4 else None)
    cuts = {name.split("/")[-1]: lambda x: x[:45] for name in names}
    assert read(**cuts | {"SubPixelInScan": None}).counts["passed"] == 24 + 13


def test_the_header_and_name_give_kind_revision_and_satellite(read):
    name = "GOME_O3-NO2-NO2Tropo-BrO_L2_20190204122036_049_METOPA_133114_DLR_04.HDF5"
    granule = read({"ProductType": "O3MOTO", "Revision": "04"}, name=name)
    assert (granule.kind, granule.revision, granule.satellite) == ("offline", 4, "Metop-A")
    assert read({"SatelliteID": "M01"}, name="renamed.h5").satellite == "Metop-B"
    assert read(name="renamed.h5").satellite is None


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"header": {"ProductType": "O3MOOP"}}, "not a GOME-2 NTO or OTO"),
        ({"header": {"ProductFormatVersion": "1.0"}}, "format version is '1.0'"),
        ({"Time": np.zeros_like}, "none of its pixels"),
        ({"NO2Tropo": None}, "no TOTAL_COLUMNS/NO2Tropo"),
        ({"MainSpecies": lambda x: x[[0, 0, 2, 3]]}, "no NO2 fit window"),
        ({"NO2Tropo": lambda x: x[:-1]}, "number of pixels"),
        ({"CloudFraction": lambda x: x[:1]}, "number of pixels"),
        ({"Time": lambda x: np.resize(x, 2_000_001)}, "limit is 2000000"),
    ],
)
def test_refusals_name_their_cause(read, changes, message):
    with pytest.raises(BadInputError, match=message):
        read(**changes)


@given(st.floats(0, 0.999))
def test_a_truncated_granule_is_refused(clear, share):
    content, path = clear.read_bytes(), clear.with_name("cut")
    path.write_bytes(content[: int(share * len(content))])
    with pytest.raises(BadInputError, match="damaged"), refusing_damage():
        read_granule(path, Screening())
