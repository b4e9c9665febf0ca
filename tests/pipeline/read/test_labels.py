from datetime import date

import pytest

from pipeline.core import units
from pipeline.core.errors import BadInputError
from pipeline.read import dating, labels
from pipeline.read.instruments import settle_name


@pytest.mark.parametrize(
    ("factor", "spellings"),
    [
        (1, "molecules cm-2|molecules/cm2|molec/cm^2|molec./cm²|1/cm2|cm-2|cm**-2|molecule.cm-2"),
        (1, "mol/cm2|Molecules per cm2|molec cm^{-2}|molecules cm⁻²|#/cm2"),
        (6.02214076e19, "mol m-2|mol/m2|mol/m^2|moles/m2|mol.m-2|mol m**-2"),
        (6.02214076e13, "umol/m2|µmol/m²|μmol m-2|micromol/m2|1e-6 mol m-2"),
        (2.6867e16, "DU|Dobson units|dobson"),
        (1e15, "1e15 molec/cm2|10^15 molecules/cm^2|1.0E+15 molecules cm-2|10¹⁵ molec/cm²"),
        (1e15, "x10^15 molec/cm2|Pmolec/cm2|1e15 cm-2|1e15 1/cm2"),
        (1e-4, "molecules m-2"),
    ],
)
def test_units_as_files_spell_them(factor, spellings):
    for spelling in spellings.split("|"):
        assert units.factor(spelling) == pytest.approx(factor), spelling


@pytest.mark.parametrize("unit", ["ppb", "ug/m3", "kg m-3", "1", "", "mol m-3", "%"])
def test_other_quantities_are_not_columns(unit):
    assert units.factor(unit) is None


def test_the_option_settles_a_missing_unit_and_may_not_contradict_one():
    assert units.settle(None, "DU") == units.settle("Dobson units", "DU") == 2.6867e16
    for stated, given, message in (
        (None, None, "no unit; pass --units"),
        ("ppb", None, "not a column unit"),
        ("DU", "mol/m2", "contradicts"),
        (None, "furlongs", "unknown"),
    ):
        with pytest.raises(BadInputError, match=message):
            units.settle(stated, given)


@pytest.mark.parametrize(
    "name",
    [
        "no2_2021-03-04.tif",
        "NO2_2021_03_04 (1).tif",
        "20210304T101500_20210304T115900.tif",
        "S5P_20210304-0000000000-0000000000.tif",
        "GOME_NO2Tropo_20210304093000_METOPB_DLR_04.nc",
        "OMI-Aura_L3-OMNO2d_2021m0304_v003-2021m0306t101010.nc",
        "no2.2021.03.04.tif",
    ],
)
def test_dates_in_names(name):
    assert dating.day_from_name(name).date() == date(2021, 3, 4)


@pytest.mark.parametrize(
    "name",
    ["no2.tif", "04-03-2021.tif", "2021-02-30.tif", "mean_20210301_20210331.tif", "202103.tif"],
)
def test_names_with_no_clear_day_are_refused(name):
    with pytest.raises(BadInputError, match="mean over several days"):
        dating.day_from_name(name)


def test_gome2_is_one_instrument_on_every_metop():
    for name in ("gome2", "GOME-2B", "GOME-2 (MetOp-C)", "Gome_2"):
        assert settle_name(name, None) == "GOME-2"
    assert settle_name("Simulated gome2", None) == "simulated GOME-2"
    assert settle_name("GOME", None) == "GOME"
    with pytest.raises(BadInputError, match="contradicts"):
        settle_name("OMI", "TROPOMI")


def test_the_band_is_chosen_by_the_homes_quantity():
    bands = dict.fromkeys(
        [
            "NO2_column_number_density",
            "tropospheric_NO2_column_number_density",
            "stratospheric_NO2_column_number_density",
            "NO2_slant_column_number_density",
            "tropopause_pressure",
            "cloud_fraction",
        ],
        "",
    )
    assert labels.choose_variable(bands, None, "total") == "NO2_column_number_density"
    assert labels.choose_variable(bands, None, "tropospheric").startswith("tropospheric_NO2")
    assert labels.stated_quantity("TROPOMI NO2") is None


def test_another_gas_or_an_unclear_band_is_not_guessed():
    with pytest.raises(BadInputError, match="holds so2, not NO2"):
        labels.choose_variable({"SO2_column_number_density": ""}, None, None)
    with pytest.raises(BadInputError, match="pass --variable"):
        labels.choose_variable({"band1": "", "band2": ""}, None, None)
    with pytest.raises(BadInputError, match="formaldehyde"):
        labels.refuse_other_gas("band1 formaldehyde column", "no2.tif")
    assert labels.stated_quantity("no2_metropolitan.nc") is None
