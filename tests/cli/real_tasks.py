"""Prediction tasks on real catalogs, each as the arguments of one `daskdr fit` command."""

import shlex

_STAR_FORMATION = (
    "ecalifa_demo.ecsv --derive ssfr=log_SFR_Ha-log_Mass --target ssfr --where 'vel_sigma_Re >= 0'"
)
_TASKS = {
    "ssfr": f"{_STAR_FORMATION} --features z..log_OI_Ha_ALL",
    "ssfr_stellar": f"{_STAR_FORMATION} --features z..vel_disp_ssp_1Re",
    "qso_z": "SDSS_QSO.tab.gz --target z "
    "--features u_mag-g_mag,g_mag-r_mag,r_mag-i_mag,i_mag-z_mag,i_mag",
    "galaxy_z": """gst_tests_small.fits --target Z
        --derive 'm=22.5 - 2.5*log10(MODELFLUX) - EXTINCTION'
        --derive u_g=m[0]-m[1] --derive g_r=m[1]-m[2] --derive r_i=m[2]-m[3] --derive i_z=m[3]-m[4]
        --derive r=m[2] --derive 'excess=2.5*log10(MODELFLUX[2]/PETROFLUX[2])'
        --derive z_J=m[4]-J_M_EXT --derive J_H=J_M_EXT-H_M_EXT --derive H_K=H_M_EXT-K_M_EXT
        --features u_g..H_K""",
    "is_galaxy": """skyserver_dr14.csv --target 'class == "GALAXY"' --features u-g,g-r,r-i,i-z,r""",
    "teff": "miles_spectra.h5 --target 'log10(teff)' --features flux",
}

# Training rows, test rows, predictors; and the test RMSE of the mean and of linear regression, as
# found by scikit-learn on the same rows.
EXPECTED = {
    "ssfr": (678, 170, 27, 1.01, 0.444),
    "ssfr_stellar": (697, 177, 19, 1.10, 0.827),
    "qso_z": (61833, 15459, 5, 0.837, 0.608),
    "galaxy_z": (7988, 1999, 9, 0.0583, 0.0343),
    "is_galaxy": (8000, 2000, 5, 0.500, 0.289),
    # More columns than rows: the linear rival is a ridge regression.
    "teff": (784, 197, 1075, 0.164, 0.0256),
}


def arguments(task, shared):
    catalog, *options = shlex.split(_TASKS[task])
    return [str(shared / "data" / catalog), *options, "--test-where", "row_number % 5 == 0"]
