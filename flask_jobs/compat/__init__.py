"""What depends on the insides of Python or of another package, and may break with its next release.

Call stacks and other packages' private names are used only here and in `hosts/servers/`. Each use
says why no public way would do.
"""
