"""The mathematics of restricted Boltzmann machines: energy, learning rule and likelihood."""
