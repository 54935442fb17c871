"""The words for a switch's two states, which count as 1 and 0."""

# Spellings used by programs, and by spreadsheets in several languages.
TRUE = ["true", "t", "yes", "y", "on", "open", "1", "1.0", "1,0"]
TRUE += ["wahr", "vrai", "verdadero", "vero"]
FALSE = ["false", "f", "no", "n", "off", "closed", "0", "0.0", "0,0"]
FALSE += ["falsch", "faux", "falso"]
NUMBERS = dict.fromkeys(TRUE, 1.0) | dict.fromkeys(FALSE, 0.0)
