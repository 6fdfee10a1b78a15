"""CS-CORE (Su et al. 2023, Nat Commun 14:4846): the correlation of underlying expression."""
