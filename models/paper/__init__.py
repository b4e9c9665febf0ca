"""The reducer and completor of Zaytar and El Amrani (2021)."""
