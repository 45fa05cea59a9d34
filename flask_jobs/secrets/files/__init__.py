"""Config files as text and as data, with edits that leave the rest as it is."""
