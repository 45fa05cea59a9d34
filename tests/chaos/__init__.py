"""The chaos run: real processes under faults, judged by what their jobs wrote down."""
