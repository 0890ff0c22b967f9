"""The additive first layer of a table's model: its units, their priors, and its fit."""
