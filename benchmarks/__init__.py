"""Speed and memory of bayeslm, alone and beside its peers. See README.md in this folder."""
