"""TBE's modules, as a thin layer on `opsmith.dsl`. `opsmith.replace_tbe()` gives them their own names.

`modules` says which file here stands behind each of them.
"""
